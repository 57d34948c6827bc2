// The functions of cuDNN's graph API, for graphs of one forward convolution and its epilogue, or
// of one attention. Linking them puts InstalledCudnn() on the stand-in.

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "engine/device/cuda/cudnn/installed.h"
#include "engine/device/cuda/cudnn/plan.h"
#include "tests/cuda/model/arithmetic.h"
#include "tests/cuda/model/cudnn_descriptor.h"

namespace braid::cuda::model {
namespace {

using Descriptor = CudnnDescriptor;
using Name = cudnnBackendAttributeName_t;
using Type = cudnnBackendAttributeType_t;
using List = std::vector<int64_t>;

constexpr Type kDescriptor = CUDNN_TYPE_BACKEND_DESCRIPTOR;

int64_t SizeOfAttribute(Type type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                    type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE || type == kDescriptor;
  return wide ? 8 : 4;
}

cudnnStatus_t Verdict(bool valid) { return valid ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM; }

template <class Body>
cudnnStatus_t Call(std::string_view function, Body body) {
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  if (const int error = machine.Enter(function)) return static_cast<cudnnStatus_t>(error);
  return body(machine);
}

// For a function whose first argument is a descriptor or a handle.
template <class Object, class Body>
cudnnStatus_t CallOn(std::string_view function, void* object, Body body) {
  return Call(function, [&](Machine& machine) {
    if (!machine.Require(machine.other_objects.contains(object), "no such cuDNN object")) {
      return CUDNN_STATUS_BAD_PARAM;
    }
    return body(machine, *static_cast<Object*>(object));
  });
}

cudnnStatus_t Finalize(cudnnBackendDescriptor_t descriptor) {
  return CallOn<Descriptor>(
      "cudnnBackendFinalize", descriptor,
      [](Machine& machine, Descriptor& own) { return own.Finalize(machine); });
}

cudnnStatus_t SetAttribute(cudnnBackendDescriptor_t descriptor, Name name, Type type, int64_t count,
                           const void* values) {
  return CallOn<Descriptor>(
      "cudnnBackendSetAttribute", descriptor, [&](Machine& machine, Descriptor& target) {
        if (!machine.Require(!target.finalized && count > 0 && values != nullptr,
                             "an attribute is empty, or its descriptor is finalized")) {
          return Verdict(false);
        }
        const auto* bytes = static_cast<const std::byte*>(values);
        target.attributes[name] = {type, {bytes, bytes + count * SizeOfAttribute(type)}};
        return Verdict(true);
      });
}

// Gives each of the source's engines to a descriptor that the caller has created.
bool HandOut(Machine& machine, const Descriptor& source, cudnnBackendDescriptorType_t type,
             std::span<void*> targets) {
  for (size_t i = 0; i < std::min(targets.size(), source.engines.size()); ++i) {
    auto* target = static_cast<Descriptor*>(targets[i]);
    if (!machine.Require(machine.other_objects.contains(target) && target->type == type,
                         "a result needs a descriptor of its kind")) {
      return false;
    }
    target->convolution = source.convolution;
    target->attention = source.attention;
    target->engines = {source.engines[i]};
    target->finalized = true;
  }
  return true;
}

cudnnStatus_t GetAttribute(cudnnBackendDescriptor_t descriptor, Name name, Type type, int64_t room,
                           int64_t* count, void* values) {
  return CallOn<Descriptor>(
      "cudnnBackendGetAttribute", descriptor, [&](Machine& machine, const Descriptor& source) {
        const auto is = [&](cudnnBackendDescriptorType_t owner, Name wanted, Type wanted_type) {
          return source.finalized && source.type == owner && name == wanted && type == wanted_type;
        };
        const auto give = [&]<class T>(const std::vector<T>& list) {
          *count = std::ssize(list);
          std::copy_n(list.begin(), std::min(room, *count), static_cast<T*>(values));
          return Verdict(true);
        };
        const auto hand_out = [&](cudnnBackendDescriptorType_t kind) {
          *count = std::ssize(source.engines);
          return Verdict(
              HandOut(machine, source, kind, std::span(static_cast<void**>(values), room)));
        };
        if (is(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_ATTR_ENGINEHEUR_RESULTS, kDescriptor)) {
          return hand_out(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
        }
        if (is(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_ENGINE, kDescriptor)) {
          return hand_out(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
        }
        if (is(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
               CUDNN_TYPE_NUMERICAL_NOTE)) {
          return give(source.engines[0].numerics);
        }
        if (is(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
               CUDNN_TYPE_BEHAVIOR_NOTE)) {
          return give(source.engines[0].habits);
        }
        if (is(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64)) {
          return give(List{source.engines[0].number});
        }
        if (is(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
               CUDNN_TYPE_INT64)) {
          return give(List{*source.engines[0].workspace_bytes});
        }
        return Verdict(machine.Require(false, "the descriptor has no such attribute"));
      });
}

bool Enqueue(Machine& machine, const cudnnContext& handle, const Descriptor& plan,
             const Descriptor& pack) {
  const CudnnConvolution& convolution = plan.convolution;
  const std::optional<CudnnAttention>& attention = plan.attention;
  const std::vector<CudnnTensor> tensors = attention ? attention->tensors : convolution.Tensors();
  if (!machine.Require(pack.pointers.size() <= tensors.size(), "a pointer has no tensor")) {
    return false;
  }
  std::vector<void*> data(tensors.size());
  List bytes(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto pointer = pack.pointers.find(tensors[i].id);
    if (!machine.Require(pointer != pack.pointers.end(), "a tensor has no pointer") ||
        !machine.Require(IsAligned(pointer->second, tensors[i].alignment),
                         "a tensor is misaligned")) {
      return false;
    }
    data[i] = pointer->second;
    bytes[i] = tensors[i].bytes();
  }
  const auto overlaps_y = [&](int i) {
    const auto at = [&](int tensor) { return reinterpret_cast<intptr_t>(data[tensor]); };
    return at(i) < at(2) + bytes[2] && at(2) < at(i) + bytes[i];
  };
  if (!machine.Require(!overlaps_y(0) && !overlaps_y(1), "cuDNN cannot work in place") ||
      !machine.Require(IsAligned(pack.workspace, 256), "a workspace is misaligned")) {
    return false;
  }
  const CudnnEngine& engine = plan.engines[0];
  machine.Enter(engine.name);
  const float scale = attention ? *static_cast<float*>(data[CudnnAttention::kScale]) : 0;
  EnqueueWithWorkspace(
      machine, handle.stream,
      std::span(static_cast<std::byte*>(pack.workspace), *engine.workspace_bytes),
      [=, &machine, device = handle.device] {
        for (size_t i = 0; i < data.size(); ++i) {
          if (!machine.Require(tensors[i].is_by_value || machine.Reaches(device, data[i], bytes[i]),
                               "a tensor leaves the device's memory")) {
            return;
          }
        }
        if (attention) return attention->Compute(machine, data, scale);
        convolution.Compute(data, engine);
      });
  return true;
}

cudnnStatus_t Execute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                      cudnnBackendDescriptor_t pack) {
  return CallOn<cudnnContext>(
      "cudnnBackendExecute", handle, [&](Machine& machine, const cudnnContext& own) {
        const auto* steps = static_cast<const Descriptor*>(plan);
        const auto* operands = static_cast<const Descriptor*>(pack);
        const auto is = [&](const Descriptor* given, cudnnBackendDescriptorType_t type) {
          return machine.other_objects.contains(given) && given->type == type && given->finalized;
        };
        return Verdict(
            machine.Require(is(steps, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) &&
                                is(operands, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR) &&
                                machine.other_objects.contains(steps->handle),
                            "a plan, its handle or its pointers are gone or unfinished") &&
            machine.Require(
                own.device == Machine::CurrentDevice() && own.device == steps->handle->device,
                "a cuDNN handle or plan was used on another device") &&
            machine.IsLive(own.stream) && Enqueue(machine, own, *steps, *operands));
      });
}

cudnnStatus_t Create(cudnnHandle_t* handle) {
  return Call("cudnnCreate", [&](Machine& machine) {
    if (!machine.MayBlock()) return CUDNN_STATUS_NOT_INITIALIZED;
    *handle = new cudnnContext{Machine::CurrentDevice()};
    machine.other_objects.insert(*handle);
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t Destroy(cudnnHandle_t handle) {
  return CallOn<cudnnContext>("cudnnDestroy", handle, [&](Machine& machine, cudnnContext& own) {
    machine.SynchronizeDevice();
    machine.other_objects.erase(handle);
    delete &own;
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t SetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return CallOn<cudnnContext>("cudnnSetStream", handle, [&](Machine& machine, cudnnContext& own) {
    own.stream = stream;
    return Verdict(machine.Require(stream == nullptr || stream->device == own.device,
                                   "a cuDNN handle was given another device's stream"));
  });
}

cudnnStatus_t CreateDescriptor(cudnnBackendDescriptorType_t type,
                               cudnnBackendDescriptor_t* descriptor) {
  return Call("cudnnBackendCreateDescriptor", [&](Machine& machine) {
    *descriptor = new Descriptor{type};
    machine.other_objects.insert(*descriptor);
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t DestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return CallOn<Descriptor>("cudnnBackendDestroyDescriptor", descriptor,
                            [&](Machine& machine, Descriptor& own) {
                              machine.other_objects.erase(descriptor);
                              delete &own;
                              return CUDNN_STATUS_SUCCESS;
                            });
}

CudnnApi Table() {
  return {.version = []() -> size_t { return CUDNN_VERSION; },
          .create = Create,
          .destroy = Destroy,
          .set_stream = SetStream,
          .status_name = [](cudnnStatus_t /*status*/) { return "a modelled status"; },
          .last_error = [](char* message, size_t /*room*/) { *message = '\0'; },
          .create_descriptor = CreateDescriptor,
          .destroy_descriptor = DestroyDescriptor,
          .set_attribute = SetAttribute,
          .get_attribute = GetAttribute,
          .finalize = Finalize,
          .execute = Execute};
}

}  // namespace
}  // namespace braid::cuda::model

braid::cuda::CudnnFactory braid::cuda::InstalledCudnn() { return CudnnWith(model::Table); }
