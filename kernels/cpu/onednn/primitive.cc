#include "kernels/cpu/onednn/primitive.h"

#include <array>
#include <functional>
#include <mutex>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "engine/core/fork.h"
#include "engine/device/cpu/cpu_device.h"
#include "oneapi/dnnl/dnnl_debug.h"
#include "oneapi/dnnl/dnnl_threadpool.h"
#include "oneapi/dnnl/dnnl_threadpool_iface.hpp"

namespace braid::cpu::onednn {
namespace {

constexpr size_t kMostArguments = 8;

absl::Status Check(dnnl_status_t status, std::string_view action) {
  if (status == dnnl_success) return absl::OkStatus();
  const std::string message =
      absl::StrCat("oneDNN could not ", action, ": ", dnnl_status2str(status));
  if (status == dnnl_out_of_memory) return absl::ResourceExhaustedError(message);
  if (status == dnnl_unimplemented) return absl::UnimplementedError(message);
  return absl::InternalError(message);
}

// Owns the handle that `create` writes.
template <class Object, class Creator>
absl::StatusOr<std::shared_ptr<Object>> Own(dnnl_status_t (*destroy)(Object*),
                                            std::string_view action, Creator create) {
  Object* object = nullptr;
  BRAID_RETURN_IF_ERROR(Check(create(&object), action));
  return std::shared_ptr<Object>(object, destroy);
}

class Workers final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  Workers(engine::Context* context, int threads) : context_(context), threads_(threads) {}

  int get_num_threads() const override { return threads_; }
  bool get_in_parallel() const override { return engine::CpuContext::InChunk(); }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& chunk) override {
    if (context_ == nullptr) {
      for (int i = 0; i < count; ++i) chunk(i, count);
      return;
    }
    engine::CpuContext::Of(*context_).ParallelFor(
        count, [&](int64_t i) { chunk(static_cast<int>(i), count); });
  }

 private:
  engine::Context* const context_;
  const int threads_;
};

absl::StatusOr<Owned<dnnl_primitive_attr_t>> MakeAttributes(bool accumulates, DType operand_type) {
  constexpr std::string_view kAction = "set a primitive's attributes";
  BRAID_ASSIGN_OR_RETURN(const auto list,
                         Own(dnnl_post_ops_destroy, kAction, dnnl_post_ops_create));
  if (accumulates) {
    BRAID_RETURN_IF_ERROR(Check(dnnl_post_ops_append_sum(list.get(), 1, 0, dnnl_f32), kAction));
  }
  BRAID_ASSIGN_OR_RETURN(auto attributes,
                         Own(dnnl_primitive_attr_destroy, kAction, dnnl_primitive_attr_create));
  for (dnnl_status_t status :
       {dnnl_primitive_attr_set_post_ops(attributes.get(), list.get()),
        dnnl_primitive_attr_set_scratchpad_mode(attributes.get(), dnnl_scratchpad_mode_user),
        // An environment variable could otherwise allow 16-bit arithmetic.
        dnnl_primitive_attr_set_fpmath_mode(attributes.get(), operand_type == kBFloat16
                                                                  ? dnnl_fpmath_mode_bf16
                                                                  : dnnl_fpmath_mode_strict),
        dnnl_primitive_attr_set_deterministic(attributes.get(), 1)}) {
    BRAID_RETURN_IF_ERROR(Check(status, kAction));
  }
  return attributes;
}

std::string_view ImplementationOf(const_dnnl_primitive_desc_t descriptor) {
  const char* name = "";
  dnnl_primitive_desc_query(descriptor, dnnl_query_impl_info_str, 0, static_cast<void*>(&name));
  return name;
}

// oneDNN's code for SSE4.1 crashes on operands that are not aligned to 16 bytes.
absl::Status SkipAlignedCode(dnnl_primitive_desc_t descriptor) {
  constexpr std::string_view kAction = "choose an algorithm for unaligned operands";
  while (absl::StrContains(ImplementationOf(descriptor), "sse41")) {
    BRAID_RETURN_IF_ERROR(Check(dnnl_primitive_desc_next_impl(descriptor), kAction));
  }
  return absl::OkStatus();
}

// oneDNN keeps the primitives that were made last, for the whole process and beyond any session's
// count. A few still let a model's equal layers share their code. An application's choice stands.
absl::Status LimitPrimitiveCache() {
  constexpr int kDefaultCapacity = 1024;
  constexpr int kCapacity = 32;
  int capacity = 0;
  BRAID_RETURN_IF_ERROR(Check(dnnl_get_primitive_cache_capacity(&capacity), "start"));
  if (capacity != kDefaultCapacity) return absl::OkStatus();
  return Check(dnnl_set_primitive_cache_capacity(kCapacity), "start");
}

bool HasAll(dnnl_cpu_isa_t isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; }

dnnl_data_type_t ElementType(DType dtype) {
  if (dtype == kInt32) return dnnl_s32;
  return dtype == kInt8 ? dnnl_s8 : dtype == kUInt8 ? dnnl_u8 : dnnl_f32;
}

}  // namespace

bool HasTunedCode() { return HasAll(dnnl_cpu_isa_avx2); }

bool HasVnni() { return HasAll(dnnl_cpu_isa_avx512_core_vnni) || HasAll(dnnl_cpu_isa_avx2_vnni); }

bool HasAmx() { return HasAll(dnnl_cpu_isa_avx512_core_amx); }

absl::StatusOr<Layout> StridedLayout(const engine::TensorDesc& desc) {
  return Own(dnnl_memory_desc_destroy, "describe a tensor", [&](dnnl_memory_desc_t* layout) {
    return dnnl_memory_desc_create_with_strides(layout, desc.rank(), desc.shape.data(),
                                                ElementType(desc.dtype), desc.strides.data());
  });
}

absl::StatusOr<Layout> TaggedLayout(DType dtype, std::span<const int64_t> shape,
                                    dnnl_format_tag_t tag) {
  return Own(dnnl_memory_desc_destroy, "describe a tensor", [&](dnnl_memory_desc_t* layout) {
    return dnnl_memory_desc_create_with_tag(layout, static_cast<int>(shape.size()), shape.data(),
                                            ElementType(dtype), tag);
  });
}

absl::StatusOr<Layout> AnyLayout(std::span<const int64_t> shape) {
  return TaggedLayout(kFloat32, shape, dnnl_format_tag_any);
}

absl::StatusOr<Primitive> Primitive::Create(int threads, Describer describe, bool accumulates,
                                            DType operand_type) {
  // oneDNN builds its tables on first use, behind guards that TSan cannot see and that a child of
  // fork() must not find taken.
  static constinit engine::ForkSafeMutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  BRAID_RETURN_IF_ERROR(LimitPrimitiveCache());

  // oneDNN plans for a thread-local count, which the application may have set for its own use.
  int before = 0;
  BRAID_RETURN_IF_ERROR(Check(dnnl_threadpool_interop_get_max_concurrency(&before), "start"));
  BRAID_RETURN_IF_ERROR(Check(dnnl_threadpool_interop_set_max_concurrency(threads), "start"));
  const absl::Cleanup restore = [before] { dnnl_threadpool_interop_set_max_concurrency(before); };

  Primitive made;
  made.threads_ = threads;
  BRAID_ASSIGN_OR_RETURN(made.engine_, Own(dnnl_engine_destroy, "start", [](dnnl_engine_t* engine) {
                           return dnnl_engine_create(engine, dnnl_cpu, 0);
                         }));
  BRAID_ASSIGN_OR_RETURN(const auto attributes, MakeAttributes(accumulates, operand_type));
  const auto choose = [&](dnnl_primitive_desc_t* descriptor) {
    return describe(descriptor, made.engine_.get(), attributes.get());
  };
  BRAID_ASSIGN_OR_RETURN(const auto descriptor,
                         Own(dnnl_primitive_desc_destroy, "choose an algorithm", choose));
  BRAID_RETURN_IF_ERROR(SkipAlignedCode(descriptor.get()));
  const auto generate = [&](dnnl_primitive_t* primitive) {
    return dnnl_primitive_create(primitive, descriptor.get());
  };
  BRAID_ASSIGN_OR_RETURN(made.primitive_, Own(dnnl_primitive_destroy, "generate code", generate));
  // The primitive has a copy of the descriptor, which is half of its memory.
  BRAID_RETURN_IF_ERROR(
      Check(dnnl_primitive_get_primitive_desc(made.primitive_.get(), &made.descriptor_),
            "generate code"));
  return made;
}

absl::StatusOr<Primitive> Primitive::Reorder(int threads, const_dnnl_memory_desc_t from,
                                             const_dnnl_memory_desc_t to) {
  return Create(threads, [&](auto* descriptor, dnnl_engine_t engine, auto attributes) {
    return dnnl_reorder_primitive_desc_create(descriptor, from, engine, to, engine, attributes);
  });
}

const_dnnl_memory_desc_t Primitive::layout(int name) const {
  return dnnl_primitive_desc_query_md(descriptor_, dnnl_query_exec_arg_md, name);
}

int64_t Primitive::bytes(int name) const {
  return static_cast<int64_t>(dnnl_memory_desc_get_size(layout(name)));
}

std::string_view Primitive::implementation() const { return ImplementationOf(descriptor_); }

absl::StatusOr<std::string> Primitive::LayoutName(int name) const {
  size_t size = 0;
  BRAID_RETURN_IF_ERROR(
      Check(dnnl_memory_desc_get_blob(nullptr, &size, layout(name)), "name a layout"));
  std::string blob(size, '\0');
  BRAID_RETURN_IF_ERROR(
      Check(dnnl_memory_desc_get_blob(reinterpret_cast<uint8_t*>(blob.data()), &size, layout(name)),
            "name a layout"));
  return absl::StrCat("oneDNN ", absl::BytesToHexString(blob));
}

absl::Status Primitive::Execute(engine::Context* context,
                                std::initializer_list<Argument> arguments) const {
  if (arguments.size() > kMostArguments) return absl::InternalError("too many oneDNN arguments");
  // A stream and a memory object each serve one execution at a time, and are cheap to make.
  Workers workers(context, threads_);
  dnnl_stream_t stream = nullptr;
  std::array<dnnl_exec_arg_t, kMostArguments> bound = {};
  int count = 0;
  const absl::Cleanup release = [&] {
    for (int i = 0; i < count; ++i) dnnl_memory_destroy(bound[i].memory);
    if (stream != nullptr) dnnl_stream_destroy(stream);
  };
  dnnl::threadpool_interop::threadpool_iface* pool = &workers;
  BRAID_RETURN_IF_ERROR(
      Check(dnnl_threadpool_interop_stream_create(&stream, engine_.get(), pool), "make a stream"));
  for (const Argument& argument : arguments) {
    if (argument.data == nullptr) continue;
    dnnl_memory_t memory = nullptr;
    BRAID_RETURN_IF_ERROR(Check(dnnl_memory_create(&memory, layout(argument.name), engine_.get(),
                                                   const_cast<void*>(argument.data)),
                                "bind an operand"));
    bound[count++] = {argument.name, memory};
  }
  return Check(dnnl_primitive_execute(primitive_.get(), stream, count, bound.data()), "compute");
}

}  // namespace braid::cpu::onednn
