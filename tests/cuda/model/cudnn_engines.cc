#include "tests/cuda/model/cudnn_engines.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>

#include "tests/cuda/model/arithmetic.h"

namespace braid::cuda::model {
namespace {

using List = std::vector<int64_t>;

cudaDataType TypeOf(cudnnDataType_t type) {
  if (type == CUDNN_DATA_DOUBLE) return CUDA_R_64F;
  if (type == CUDNN_DATA_HALF) return CUDA_R_16F;
  return type == CUDNN_DATA_BFLOAT16 ? CUDA_R_16BF : CUDA_R_32F;
}

// The offsets of nested loops, the outermost first.
List Offsets(std::span<const int64_t> extents, std::span<const int64_t> strides) {
  List offsets = {0};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    List finer;
    for (int64_t offset : offsets) {
      for (int64_t i = 0; i < extents[axis]; ++i) finer.push_back(offset + i * strides[axis]);
    }
    offsets.swap(finer);
  }
  return offsets;
}

List Without(List list, int axis) {
  list.erase(list.begin() + axis);
  return list;
}

List PackedStrides(const List& shape, bool channels_last) {
  List strides(shape.size());
  int64_t stride = 1;
  const auto place = [&](size_t axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  };
  if (channels_last) place(1);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (axis != 1 || !channels_last) place(axis);
  }
  return strides;
}

// cuDNN tells a format from the strides, those of axes of extent 1 included.
bool IsPacked(const CudnnConvolution& convolution, bool channels_last) {
  return std::ranges::all_of(
      std::array{&convolution.x, &convolution.w, &convolution.y}, [&](const CudnnTensor* tensor) {
        return tensor->strides == PackedStrides(tensor->shape, channels_last);
      });
}

}  // namespace

int64_t CudnnTensor::bytes() const {
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return (last + 1) * SizeOf(TypeOf(type));
}

bool CudnnConvolution::IsValid(Machine& machine) const {
  const size_t rank = strides.size() + 2;
  const bool is_float =
      x.type == CUDNN_DATA_FLOAT || x.type == CUDNN_DATA_HALF || x.type == CUDNN_DATA_BFLOAT16;
  if (!machine.Require(x.shape.size() == rank && w.shape.size() == rank && y.shape.size() == rank,
                       "a convolution's tensors differ in rank") ||
      !machine.Require(x.id != w.id && w.id != y.id && x.id != y.id, "two tensors share an id") ||
      !machine.Require(
          x.type == w.type && (y.is_virtual ? sums : x.type) == y.type &&
              (is_float ? sums == CUDNN_DATA_FLOAT : x.type == CUDNN_DATA_DOUBLE && sums == x.type),
          "the compute type does not suit the data")) {
    return false;
  }
  bool fits = x.shape[0] == y.shape[0] && w.shape[0] == y.shape[1] &&
              x.shape[1] % w.shape[1] == 0 && w.shape[0] % (x.shape[1] / w.shape[1]) == 0;
  for (size_t i = 0; i < strides.size(); ++i) {
    const int64_t reach = (w.shape[2 + i] - 1) * dilations[i] + 1;
    const int64_t room = pads_before[i] + x.shape[2 + i] + pads_after[i] - reach;
    fits = fits && room >= 0 && y.shape[2 + i] == room / strides[i] + 1;
  }
  return machine.Require(fits, "the sizes of a convolution do not match");
}

std::vector<CudnnTensor> CudnnConvolution::Tensors() const {
  std::vector<CudnnTensor> tensors = {x, w, y};
  if (bias) tensors.push_back(*bias);
  if (residual) tensors.push_back(*residual);
  return tensors;
}

void CudnnConvolution::Compute(const std::vector<void*>& data, const CudnnEngine& engine) const {
  const int64_t element = SizeOf(TypeOf(x.type));
  List padded_shape = x.shape;
  for (size_t i = 0; i < strides.size(); ++i) padded_shape[2 + i] += pads_before[i] + pads_after[i];
  const List padded_strides = PackedStrides(padded_shape, false);
  int64_t corner = 0;
  List window_steps = Without(padded_strides, 1);
  List tap_steps = Without(padded_strides, 0);
  for (size_t i = 0; i < strides.size(); ++i) {
    corner += pads_before[i] * padded_strides[2 + i];
    window_steps[1 + i] *= strides[i];
    tap_steps[1 + i] *= dilations[i];
  }
  std::vector<std::byte> padded(padded_shape[0] * padded_strides[0] * element);
  const List from = Offsets(x.shape, x.strides);
  const List to = Offsets(x.shape, padded_strides);
  for (size_t i = 0; i < from.size(); ++i) {
    std::memcpy(&padded[(corner + to[i]) * element],
                static_cast<std::byte*>(data[0]) + from[i] * element, element);
  }

  // For each group, y[pixel, filter] = x[pixel, term] w[term, filter].
  const int64_t groups = x.shape[1] / w.shape[1];
  const int64_t filters = w.shape[0] / groups;
  const List pixels = Without(y.shape, 1);
  const List terms = Without(w.shape, 0);
  Multiplication product{
      .type = TypeOf(x.type),
      .a = {nullptr, Offsets(pixels, window_steps), Offsets(terms, tap_steps)},
      .b = {nullptr, Offsets(terms, Without(w.strides, 0)), Steps(filters, w.strides[0])},
      .d = {nullptr, Offsets(pixels, Without(y.strides, 1)), Steps(filters, y.strides[1])},
      .alpha = alpha,
      .beta = residual ? 1 : beta,
      .dropped_bits = engine.dropped_bits,
      .bias_by_column = true};
  if (relu) product.activate = [](double sum) { return sum > 0 ? sum : 0; };
  if (relu && asks_for_nans && !engine.drops_nans) {
    product.activate = [](double sum) { return sum > 0 || std::isnan(sum) ? sum : 0; };
  }
  product.c = product.d;
  for (int64_t group = 0; group < groups; ++group) {
    product.a.data = &padded[group * w.shape[1] * padded_strides[1] * element];
    product.b.data = static_cast<std::byte*>(data[1]) + group * filters * w.strides[0] * element;
    product.d.data = static_cast<std::byte*>(data[2]) + group * filters * y.strides[1] * element;
    const int64_t first = group * filters * element;
    product.c.data =
        residual ? static_cast<std::byte*>(data[4]) + first * y.strides[1] : product.d.data;
    if (bias) product.bias = static_cast<std::byte*>(data[3]) + first;
    product.Run();
  }
}

std::vector<CudnnEngine> EnginesFor(const CudnnConvolution& convolution,
                                    cudnnBackendHeurMode_t mode) {
  const bool channels_last = IsPacked(convolution, true);
  if ((!channels_last && !IsPacked(convolution, false)) ||
      convolution.pads_before != convolution.pads_after) {
    return {};
  }
  if (mode == CUDNN_HEUR_MODE_FALLBACK) return {{.name = "cuDNN generic engine"}};

  const cudnnDataType_t type = convolution.x.type;
  const int bad = type == CUDNN_DATA_DOUBLE ? 48 : 19;
  std::vector<CudnnEngine> engines;
  for (cudnnBackendNumericalNote_t note :
       {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_FFT,
        CUDNN_NUMERICAL_NOTE_WINOGRAD}) {
    engines.push_back({.name = "cuDNN inexact engine", .numerics = {note}, .dropped_bits = bad});
  }
  const bool depthwise = convolution.w.shape[1] == 1 && convolution.x.shape[1] > 1;
  if (depthwise && !convolution.bias) {
    engines.push_back({.name = "cuDNN compiled engine",
                       .habits = {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION},
                       .number = 5});
  }
  engines.push_back({.name = "cuDNN refusing engine", .workspace_bytes = std::nullopt});
  engines.push_back({.name = "cuDNN greedy engine", .workspace_bytes = int64_t{1} << 40});
  if (std::min({convolution.x.alignment, convolution.w.alignment, convolution.y.alignment}) < 16) {
    return engines;
  }
  if (convolution.bias) {
    const bool careless = convolution.w.shape[0] % 2 != 0;
    engines.push_back({.name = "cuDNN fusing engine",
                       .numerics = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE},
                       .workspace_bytes = 4112,
                       .drops_nans = careless,
                       .number = careless ? 2 : 1});
    return engines;
  }
  // As cuDNN 9.19 ranks them for an H100.
  if (depthwise) {
    if (convolution.beta == 0) engines.push_back({.name = "cuDNN depthwise engine", .number = 57});
    engines.push_back({.name = "cuDNN generic engine", .number = 9});
    return engines;
  }
  if (channels_last && type != CUDNN_DATA_DOUBLE) {
    engines.push_back({.name = "cuDNN tensor-core engine",
                       .numerics = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE},
                       .workspace_bytes = 1040,
                       .dropped_bits = type == CUDNN_DATA_FLOAT ? kTf32DroppedBits : 0});
  }
  engines.push_back({.name = "cuDNN vector engine",
                     .numerics = {CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP},
                     .workspace_bytes = convolution.w.bytes() + 16});
  return engines;
}

}  // namespace braid::cuda::model
