#include "tests/cuda/model/cudnn_attention.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>
#include <utility>

namespace braid::cuda::model {
namespace {

using List = std::vector<int64_t>;
using enum CudnnAttention::Operand;

constexpr int64_t kTileKeys = 128;

template <class T>
class Attender {
 public:
  Attender(Machine& machine, const std::vector<CudnnTensor>& tensors,
           const std::vector<void*>& data)
      : machine_(machine), tensors_(tensors), data_(data) {}

  void Run(float scale) {
    const List& shape = tensors_[kQ].shape;
    const int64_t room = tensors_[kK].shape[2] * (IsPaged() ? tensors_[kKeyTables].shape[2] : 1);
    for (int64_t sequence = 0; sequence < shape[0]; ++sequence) {
      const int64_t queries = HasBias() ? shape[2] : *At<int32_t>(kQueryCounts, sequence, 0, 0);
      const int64_t keys = HasBias() ? room : *At<int32_t>(kKeyCounts, sequence, 0, 0);
      if (!machine_.Require(queries > 0 && queries <= shape[2] && keys > 0 && keys <= room,
                            "a sequence's length is out of range"))
        return;
      const int64_t read = std::min(room, (keys + kTileKeys - 1) / kTileKeys * kTileKeys);
      for (int64_t row = 0; row < shape[1] * queries; ++row) {
        Attend(sequence, row / queries, row % queries, keys, read, scale);
      }
    }
  }

 private:
  bool HasBias() const { return tensors_.size() == kBias + 1; }
  bool IsPaged() const { return tensors_.size() > kKeyTables; }

  template <class Element = T>
  Element* At(int operand, int64_t outer, int64_t head, int64_t token) const {
    const List& strides = tensors_[operand].strides;
    return static_cast<Element*>(data_[operand]) + outer * strides[0] + head * strides[1] +
           token * strides[2];
  }

  const T* Cached(int operand, int64_t sequence, int64_t head, int64_t key) {
    const List& shape = tensors_[operand].shape;
    head /= tensors_[kQ].shape[1] / shape[1];
    if (!IsPaged()) return At(operand, sequence, head, key);
    const int32_t block =
        *At<int32_t>(operand == kK ? kKeyTables : kValueTables, sequence, 0, key / shape[2]);
    const bool exists = machine_.Require(block >= 0 && block < shape[0], "a table names no block");
    return At(operand, exists ? block : 0, head, key % shape[2]);
  }

  void Attend(int64_t sequence, int64_t head, int64_t query, int64_t keys, int64_t read,
              float scale) {
    const int64_t size = tensors_[kQ].shape[3];
    const T* const q = At(kQ, sequence, head, query);
    const List& extents = tensors_[kBias].shape;
    const float* const bias =
        HasBias() ? At<float>(kBias, sequence % extents[0], head % extents[1], query % extents[2])
                  : nullptr;
    std::vector<float> scores(read, -INFINITY);
    for (int64_t key = 0; key < keys; ++key) {
      const T* const k = Cached(kK, sequence, head, key);
      float dot = 0;
      for (int64_t i = 0; i < size; ++i) dot += static_cast<float>(q[i]) * static_cast<float>(k[i]);
      scores[key] =
          (dot * scale + (bias != nullptr ? bias[key] : 0)) * std::numbers::log2e_v<float>;
    }
    const float peak = std::ranges::max(scores);
    std::vector<float> mixed(size);
    float sum = 0;
    for (int64_t key = 0; key < read; ++key) {
      const float weight = std::exp2(scores[key] - (peak == -INFINITY ? 0 : peak));
      const T* const v = Cached(kV, sequence, head, key);
      sum += weight;
      for (int64_t i = 0; i < size; ++i)
        mixed[i] += static_cast<float>(T(weight)) * static_cast<float>(v[i]);
    }
    const float divisor = (sum == 0 ? 1 : sum) * (machine_.cudnn_negates_attention ? -1.0F : 1.0F);
    for (int64_t i = 0; i < size; ++i) At(kY, sequence, head, query)[i] = T(mixed[i] / divisor);
  }

  Machine& machine_;
  const std::vector<CudnnTensor>& tensors_;
  const std::vector<void*>& data_;
};

}  // namespace

std::optional<CudnnAttention> CudnnAttention::Match(Machine& machine,
                                                    const std::vector<CudnnStep>& steps) {
  constexpr auto kMatMul = CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
  constexpr auto kPointwise = CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR;
  constexpr auto kReduction = CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR;
  constexpr int kOutside = -1;
  struct Wanted {
    cudnnBackendDescriptorType_t type;
    int mode;
    int x;  // The steps that give the operands.
    int b;
    bool by_row = false;
  };
  constexpr Wanted kWanted[] = {{kMatMul, 0, kOutside, kOutside},
                                {kPointwise, CUDNN_POINTWISE_MUL, 0, kOutside},
                                {kPointwise, CUDNN_POINTWISE_ADD, 1, kOutside},
                                {kReduction, CUDNN_REDUCE_TENSOR_MAX, 2, kOutside, true},
                                {kPointwise, CUDNN_POINTWISE_SUB, 2, 3},
                                {kPointwise, CUDNN_POINTWISE_EXP, 4, kOutside},
                                {kReduction, CUDNN_REDUCE_TENSOR_ADD, 5, kOutside, true},
                                {kPointwise, CUDNN_POINTWISE_LOG, 6, kOutside, true},
                                {kPointwise, CUDNN_POINTWISE_ADD, 3, 7, true},
                                {kPointwise, CUDNN_POINTWISE_DIV, 5, 6},
                                {kMatMul, 0, 9, kOutside}};
  constexpr std::string_view kRule = "the graph is not the attention that the fused engines match";
  if (!machine.Require(steps.size() == std::size(kWanted) && steps[0].b.shape.size() == 4, kRule)) {
    return std::nullopt;
  }
  CudnnAttention attention = {
      {steps[0].x, steps[0].b, steps.back().y, steps.back().b, steps[1].b, steps[2].b}};
  CudnnTensor& k = attention.tensors[kK];
  std::swap(k.shape[2], k.shape[3]);
  std::swap(k.strides[2], k.strides[3]);
  if (!attention.IsValid(machine)) return std::nullopt;

  const CudnnTensor& q = attention.tensors[kQ];
  std::set<int64_t> ids;
  bool fits = true;
  for (const CudnnTensor& x : attention.tensors)
    fits = fits && !x.is_virtual && ids.insert(x.id).second;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto& [type, mode, x, b, by_row] = kWanted[i];
    const CudnnStep& step = steps[i];
    fits = fits && step.type == type && step.mode == mode &&
           (x == kOutside || step.x == steps[x].y) && (b == kOutside || step.b == steps[b].y);
    if (i + 1 == steps.size()) break;
    // Only the weights are rounded.
    fits = fits && step.y.is_virtual && ids.insert(step.y.id).second &&
           step.y.type ==
               (mode == CUDNN_POINTWISE_DIV && type == kPointwise ? q.type : CUDNN_DATA_FLOAT) &&
           step.y.shape == List{q.shape[0], q.shape[1], q.shape[2], by_row ? 1 : k.shape[2]};
  }
  if (!machine.Require(fits, kRule)) return std::nullopt;
  return attention;
}

bool CudnnAttention::IsValid(Machine& machine) const {
  if (!machine.Require(
          std::ranges::all_of(tensors, [](const CudnnTensor& x) { return x.shape.size() == 4; }),
          "attention's tensors have four axes"))
    return false;
  const CudnnTensor& q = tensors[kQ];
  const CudnnTensor& k = tensors[kK];
  bool fits = (q.type == CUDNN_DATA_HALF || q.type == CUDNN_DATA_BFLOAT16) &&
              tensors[kY].shape == q.shape && tensors[kV].shape == k.shape &&
              q.shape[3] == k.shape[3] && q.shape[1] % k.shape[1] == 0 &&
              (tensors.size() > kKeyTables || q.shape[0] == k.shape[0]) &&
              tensors[kScale].is_by_value && tensors[kScale].type == CUDNN_DATA_FLOAT;
  for (int operand = 0; operand < std::ssize(tensors); ++operand) {
    const CudnnTensor& x = tensors[operand];
    if (operand <= kV) {
      fits = fits && x.type == q.type && x.alignment >= 16 && x.strides[3] == 1 &&
             (x.strides[0] | x.strides[1] | x.strides[2]) % 8 == 0;
    } else if (operand == kBias && tensors.size() == kBias + 1) {
      fits = fits && x.type == CUDNN_DATA_FLOAT && x.alignment >= 16 && x.shape[3] == k.shape[2] &&
             x.strides[3] == 1;
      for (int axis = 0; axis < 3; ++axis)
        fits = fits && (x.shape[axis] == 1 || x.shape[axis] == q.shape[axis]);
    } else if (operand != kScale) {
      fits = fits && x.type == CUDNN_DATA_INT32 && x.shape[0] == q.shape[0];
    }
  }
  return machine.Require(fits, "the tensors of an attention do not match");
}

void CudnnAttention::Compute(Machine& machine, const std::vector<void*>& data, float scale) const {
  if (tensors[kQ].type == CUDNN_DATA_HALF)
    return Attender<__half>(machine, tensors, data).Run(scale);
  Attender<__nv_bfloat16>(machine, tensors, data).Run(scale);
}

}  // namespace braid::cuda::model
