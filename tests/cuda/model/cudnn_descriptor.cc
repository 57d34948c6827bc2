#include "tests/cuda/model/cudnn_descriptor.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "engine/device/cuda/cudnn/api.h"

namespace braid::cuda::model {
namespace {

using Descriptor = CudnnDescriptor;
using Name = cudnnBackendAttributeName_t;
using Type = cudnnBackendAttributeType_t;
using List = std::vector<int64_t>;

constexpr Type kDescriptor = CUDNN_TYPE_BACKEND_DESCRIPTOR;

// Takes a descriptor's attributes one by one. After a violation it gives empty values.
class Reader {
 public:
  Reader(Machine& machine, Descriptor& descriptor) : machine_(machine), descriptor_(descriptor) {}

  bool Require(bool holds, std::string_view rule) {
    return ok_ = ok_ && machine_.Require(holds, rule);
  }

  template <class T>
  std::vector<T> Many(Name name, Type type) {
    const auto entry = descriptor_.attributes.extract(name);
    if (!Require(!entry.empty() && entry.mapped().first == type,
                 "an attribute is missing, or of the wrong type")) {
      return {};
    }
    const std::vector<std::byte>& bytes = entry.mapped().second;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }

  template <class T>
  T One(Name name, Type type) {
    const std::vector<T> values = Many<T>(name, type);
    return Require(values.size() == 1, "an attribute must have one element") ? values[0] : T{};
  }

  List AtLeast(int64_t least, Name name, size_t count) {
    const List values = Many<int64_t>(name, CUDNN_TYPE_INT64);
    Require(values.size() == count && std::ranges::min(values) >= least,
            "a list has the wrong length, or an element that is too small");
    return values;
  }

  Descriptor Part(Name name, cudnnBackendDescriptorType_t type) {
    return Follow(One<void*>(name, kDescriptor), type);
  }

  Descriptor Follow(const void* pointer, cudnnBackendDescriptorType_t type) {
    const auto* part = static_cast<const Descriptor*>(pointer);
    const bool fits = machine_.other_objects.contains(part) && part->type == type;
    return Require(fits && part->finalized,
                   "a descriptor's part is of the wrong kind or unfinished")
               ? *part
               : Descriptor{type};
  }

  cudnnHandle_t Handle(Name name) {
    auto* handle = static_cast<cudnnHandle_t>(One<void*>(name, CUDNN_TYPE_HANDLE));
    Require(machine_.other_objects.contains(handle) && handle->device == Machine::CurrentDevice(),
            "no such cuDNN handle on the current device");
    return handle;
  }

  bool Has(Name name) const { return descriptor_.attributes.contains(name); }

  bool Finish() { return Require(descriptor_.attributes.empty(), "an attribute is not modelled"); }

 private:
  Machine& machine_;
  Descriptor& descriptor_;
  bool ok_ = true;
};

CudnnTensor ReadTensor(Reader& read) {
  CudnnTensor tensor{
      .type = read.One<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE),
      .shape = read.Many<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64),
      .id = read.One<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64),
      .alignment = read.One<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64),
      .is_virtual = read.One<uint8_t>(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN) != 0,
      .is_by_value = read.One<uint8_t>(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN) != 0};
  if (read.Require(!tensor.shape.empty() && tensor.shape.size() <= CUDNN_DIM_MAX &&
                       std::ranges::min(tensor.shape) > 0 && tensor.alignment > 0,
                   "a tensor is empty, has too many axes or has no alignment")) {
    tensor.strides = read.AtLeast(1, CUDNN_ATTR_TENSOR_STRIDES, tensor.shape.size());
  }
  return tensor;
}

CudnnConvolution ReadWindow(Reader& read) {
  const auto axes = read.One<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64);
  const auto mode = read.One<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                                                     CUDNN_TYPE_CONVOLUTION_MODE);
  read.Require(mode == CUDNN_CROSS_CORRELATION, "flipped filters are not modelled");
  if (!read.Require(axes == 2 || axes == 3, "a convolution needs two or three axes")) return {};
  return {.sums = read.One<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE),
          .pads_before = read.AtLeast(0, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, axes),
          .pads_after = read.AtLeast(0, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, axes),
          .strides = read.AtLeast(1, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, axes),
          .dilations = read.AtLeast(1, CUDNN_ATTR_CONVOLUTION_DILATIONS, axes)};
}

CudnnConvolution ReadOperation(Reader& read) {
  CudnnConvolution convolution = read.Part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                           CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                                     .convolution;
  const auto tensor = [&](Name name) {
    return read.Part(name, CUDNN_BACKEND_TENSOR_DESCRIPTOR).tensor;
  };
  const auto scalar = [&](Name name) {
    return convolution.sums == CUDNN_DATA_DOUBLE ? read.One<double>(name, CUDNN_TYPE_DOUBLE)
                                                 : read.One<float>(name, CUDNN_TYPE_FLOAT);
  };
  convolution.x = tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X);
  convolution.w = tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W);
  convolution.y = tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y);
  convolution.alpha = scalar(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA);
  convolution.beta = scalar(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA);
  return convolution;
}

void ReadSumType(Reader& read, Name name) {
  read.Require(read.One<cudnnDataType_t>(name, CUDNN_TYPE_DATA_TYPE) == CUDNN_DATA_FLOAT,
               "only float32 arithmetic is modelled");
}

CudnnStep ReadFunction(Reader& read) {
  ReadSumType(read, CUDNN_ATTR_POINTWISE_MATH_PREC);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return {.mode = read.One<int>(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE),
          .asks_for_nans = read.One<int>(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION,
                                         CUDNN_TYPE_NAN_PROPOGATION) == CUDNN_PROPAGATE_NAN};
#pragma GCC diagnostic pop
}

// `tensors` names x, y and b.
CudnnStep ReadStep(Reader& read, cudnnBackendDescriptorType_t type, const Descriptor& function,
                   const std::vector<Name>& tensors) {
  CudnnStep step = function.step;
  step.type = type;
  CudnnTensor* const targets[] = {&step.x, &step.y, &step.b};
  for (size_t i = 0; i < tensors.size(); ++i) {
    *targets[i] = read.Part(tensors[i], CUDNN_BACKEND_TENSOR_DESCRIPTOR).tensor;
  }
  return step;
}

CudnnStep ReadPointwise(Reader& read) {
  const Descriptor function =
      read.Part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  std::vector<Name> tensors = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                               CUDNN_ATTR_OPERATION_POINTWISE_YDESC};
  if (const int mode = function.step.mode; mode != CUDNN_POINTWISE_RELU_FWD &&
                                           mode != CUDNN_POINTWISE_EXP &&
                                           mode != CUDNN_POINTWISE_LOG) {
    tensors.push_back(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
  }
  return ReadStep(read, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, function, tensors);
}

#if CUDNN_VERSION >= BRAID_CUDNN_WITH_SDPA
CudnnAttention ReadAttention(Reader& read) {
  std::vector<Name> names = {
      CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC,         CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
      CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,         CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC,
      CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,     CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC,
      CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC};
  if (read.Has(CUDNN_ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_KDESC)) {
    names.insert(names.end(), {CUDNN_ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_KDESC,
                               CUDNN_ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_VDESC});
  }
  CudnnAttention attention;
  for (const Name name : names)
    attention.tensors.push_back(read.Part(name, CUDNN_BACKEND_TENSOR_DESCRIPTOR).tensor);
  return attention;
}
#endif

// None unless the graph starts with a matmul.
std::vector<CudnnStep> ReadSpelledOut(Machine& machine, Reader& read,
                                      const std::vector<void*>& operations) {
  std::vector<CudnnStep> steps;
  for (const void* operation : operations) {
    if (!machine.other_objects.contains(operation)) return {};
    const auto type = static_cast<const Descriptor*>(operation)->type;
    if (steps.empty() && type != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) return {};
    steps.push_back(read.Follow(operation, type).step);
  }
  return steps;
}

// A convolution, which a residual, a bias and a ReLU may follow in that order.
CudnnConvolution ReadChain(Reader& read, const std::vector<void*>& operations) {
  if (operations.empty()) return {};
  CudnnConvolution whole =
      read.Follow(operations[0], CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
          .convolution;
  std::vector<CudnnTensor> addends;
  for (size_t i = 1; i < operations.size(); ++i) {
    const CudnnStep step =
        read.Follow(operations[i], CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR).step;
    read.Require((step.mode == CUDNN_POINTWISE_ADD || step.mode == CUDNN_POINTWISE_RELU_FWD) &&
                     step.x == whole.y && step.x.is_virtual && step.y.id != step.x.id &&
                     step.y.shape == step.x.shape && !whole.relu && whole.beta == 0,
                 "the operations are not a chain that is modelled");
    whole.y = step.y;
    whole.relu = step.mode == CUDNN_POINTWISE_RELU_FWD;
    whole.asks_for_nans = step.asks_for_nans;
    if (!whole.relu) addends.push_back(step.b);
  }
  if (!read.Require(!whole.y.is_virtual && whole.y.type == whole.x.type && addends.size() <= 2,
                    "the graph's result or addends are not modelled") ||
      addends.empty()) {
    return whole;
  }
  const CudnnTensor& bias = whole.bias.emplace(addends.back());
  List vector(whole.y.shape.size(), 1);
  vector[1] = whole.y.shape[1];
  read.Require(bias.type == whole.y.type && bias.shape == vector && bias.strides[1] == 1,
               "the bias is not a dense vector of the result's type");
  if (addends.size() == 2) {
    CudnnTensor like = whole.residual.emplace(addends[0]);
    like.id = whole.y.id;
    read.Require(like == whole.y, "the residual does not lie as the result does");
  }
  return whole;
}

void ReadPointers(Reader& read, Descriptor& pack) {
  const List ids = read.Many<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64);
  const auto data = read.Many<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
  pack.workspace = read.One<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR);
  if (!read.Require(ids.size() == data.size(), "each pointer needs an id")) return;
  for (size_t i = 0; i < ids.size(); ++i) pack.pointers[ids[i]] = data[i];
}

}  // namespace

cudnnStatus_t CudnnDescriptor::Finalize(Machine& machine) {
  Reader read(machine, *this);
  const auto inherit = [&](Name name, cudnnBackendDescriptorType_t kind) {
    const Descriptor part = read.Part(name, kind);
    convolution = part.convolution;
    attention = part.attention;
    engines = part.engines;
  };
  switch (type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
      tensor = ReadTensor(read);
      break;
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
      convolution = ReadWindow(read);
      break;
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      convolution = ReadOperation(read);
      if (!read.Finish() || !convolution.IsValid(machine)) return CUDNN_STATUS_BAD_PARAM;
      break;
    case CUDNN_BACKEND_POINTWISE_DESCRIPTOR:
      step = ReadFunction(read);
      break;
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      step = ReadPointwise(read);
      break;
    case CUDNN_BACKEND_MATMUL_DESCRIPTOR:
      ReadSumType(read, CUDNN_ATTR_MATMUL_COMP_TYPE);
      break;
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      step = ReadStep(read, type,
                      read.Part(CUDNN_ATTR_OPERATION_MATMUL_DESC, CUDNN_BACKEND_MATMUL_DESCRIPTOR),
                      {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_CDESC,
                       CUDNN_ATTR_OPERATION_MATMUL_BDESC});
      break;
    case CUDNN_BACKEND_REDUCTION_DESCRIPTOR:
      ReadSumType(read, CUDNN_ATTR_REDUCTION_COMP_TYPE);
      step.mode = read.One<int>(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE);
      break;
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      step = ReadStep(
          read, type,
          read.Part(CUDNN_ATTR_OPERATION_REDUCTION_DESC, CUDNN_BACKEND_REDUCTION_DESCRIPTOR),
          {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, CUDNN_ATTR_OPERATION_REDUCTION_YDESC});
      break;
#if CUDNN_VERSION >= BRAID_CUDNN_WITH_SDPA
    case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR:
      attention = ReadAttention(read);
      if (!read.Finish() || !attention->IsValid(machine)) return CUDNN_STATUS_BAD_PARAM;
      break;
#endif
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR: {
      const auto operations = read.Many<void*>(CUDNN_ATTR_OPERATIONGRAPH_OPS, kDescriptor);
      read.Handle(CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
      if (operations.size() == 1 && machine.other_objects.contains(operations[0])) {
        attention = static_cast<const Descriptor*>(operations[0])->attention;
      }
      if (const auto steps = ReadSpelledOut(machine, read, operations); !steps.empty()) {
        attention = CudnnAttention::Match(machine, steps);
        if (!attention) return CUDNN_STATUS_BAD_PARAM;
      }
      if (attention) break;
      convolution = ReadChain(read, operations);
      if (const int error =
              machine.Enter(convolution.bias                ? "cuDNN fused graph"
                            : convolution.x.alignment >= 16 ? "cuDNN graph"
                                                            : "cuDNN unaligned graph")) {
        return static_cast<cudnnStatus_t>(error);
      }
      break;
    }
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR: {
      inherit(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
      const auto mode =
          read.One<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE);
      if (attention) {
        engines = {{.name = "cuDNN attention engine",
                    .numerics = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE},
                    .habits = {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION},
                    .workspace_bytes = 272}};
      } else if (read.Finish()) {
        engines = EnginesFor(convolution, mode);
      }
      break;
    }
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      inherit(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
      handle = read.Handle(CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
      if (!read.Finish() || !machine.MayBlock()) return CUDNN_STATUS_BAD_PARAM;
      if (!engines[0].workspace_bytes) return CUDNN_STATUS_NOT_SUPPORTED;
      if (!engines[0].habits.empty()) {
        machine.Enter("cuDNN compilation");
        if (!machine.cudnn_compiles) return CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
      }
      break;
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
      ReadPointers(read, *this);
      break;
    default:
      read.Require(false, "the descriptor is not modelled");
  }
  finalized = read.Finish();
  return finalized ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

}  // namespace braid::cuda::model
