// Owners for oneDNN's handles. They wrap its C interface, which returns statuses and takes
// arguments in an array, where the C++ one throws and builds a hash table for each call.

#ifndef BRAID_KERNELS_CPU_ONEDNN_PRIMITIVE_H_
#define BRAID_KERNELS_CPU_ONEDNN_PRIMITIVE_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "engine/core/shape.h"
#include "engine/core/status.h"
#include "engine/device/device.h"
#include "oneapi/dnnl/dnnl.h"  // IWYU pragma: export

namespace braid::cpu::onednn {

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

// Without AVX2, most primitives are reference loops.
bool HasTunedCode();
// Whether it has the instructions that sum products of bytes exactly, and those that do so in
// tiles.
bool HasVnni();
bool HasAmx();

// The layout of a tensor of float32, int32 or 8-bit integers.
using Layout = Owned<dnnl_memory_desc_t>;

// For positive strides.
absl::StatusOr<Layout> StridedLayout(const engine::TensorDesc& desc);
// One of oneDNN's own.
absl::StatusOr<Layout> TaggedLayout(DType dtype, std::span<const int64_t> shape,
                                    dnnl_format_tag_t tag);
// Leaves the choice to the primitive. It is of float32.
absl::StatusOr<Layout> AnyLayout(std::span<const int64_t> shape);

// Immutable: any number of threads may execute one at once. Copies share the generated code.
class Primitive {
 public:
  // Calls one of oneDNN's *_primitive_desc_create functions.
  using Describer = absl::FunctionRef<dnnl_status_t(
      dnnl_primitive_desc_t* descriptor, dnnl_engine_t engine, const_dnnl_primitive_attr_t)>;

  // An argument with no data is left out.
  struct Argument {
    int name = 0;  // Such as DNNL_ARG_SRC.
    const void* data = nullptr;
  };

  // Fails with kUnimplemented if oneDNN has no code for the problem. A primitive that `accumulates`
  // adds its result to what the destination holds. It may round its operands to `operand_type`.
  static absl::StatusOr<Primitive> Create(int threads, Describer describe, bool accumulates = false,
                                          DType operand_type = kFloat32);
  // A copy from DNNL_ARG_FROM to DNNL_ARG_TO.
  static absl::StatusOr<Primitive> Reorder(int threads, const_dnnl_memory_desc_t from,
                                           const_dnnl_memory_desc_t to);

  // The layout that was chosen for an argument. It lives as long as the primitive.
  const_dnnl_memory_desc_t layout(int name) const;
  int64_t bytes(int name) const;
  // oneDNN's name for the code that it chose, which ends in an instruction set.
  std::string_view implementation() const;
  // Equal for equal layouts, and only for those.
  absl::StatusOr<std::string> LayoutName(int name) const;

  // Returns once the result is there. DNNL_ARG_SCRATCHPAD must be among the arguments. Loops run on
  // the workers of `context`, or on this thread if that is null.
  absl::Status Execute(engine::Context* context, std::initializer_list<Argument> arguments) const;

 private:
  Primitive() = default;

  int threads_ = 1;
  Owned<dnnl_engine_t> engine_;
  Owned<dnnl_primitive_t> primitive_;
  const_dnnl_primitive_desc_t descriptor_ = nullptr;  // The primitive's.
};

}  // namespace braid::cpu::onednn

#endif  // BRAID_KERNELS_CPU_ONEDNN_PRIMITIVE_H_
