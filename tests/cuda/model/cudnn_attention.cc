#include "tests/cuda/model/cudnn_attention.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>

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
      const int64_t queries = *At<int32_t>(kQueryCounts, sequence, 0, 0);
      const int64_t keys = *At<int32_t>(kKeyCounts, sequence, 0, 0);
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
    std::vector<float> scores(read, -INFINITY);
    for (int64_t key = 0; key < keys; ++key) {
      const T* const k = Cached(kK, sequence, head, key);
      float dot = 0;
      for (int64_t i = 0; i < size; ++i) dot += static_cast<float>(q[i]) * static_cast<float>(k[i]);
      scores[key] = dot * scale;
    }
    const float peak = std::ranges::max(scores);
    std::vector<float> mixed(size);
    float sum = 0;
    for (int64_t key = 0; key < read; ++key) {
      const float weight = std::exp(scores[key] - peak);
      const T* const v = Cached(kV, sequence, head, key);
      sum += weight;
      for (int64_t i = 0; i < size; ++i)
        mixed[i] += static_cast<float>(T(weight)) * static_cast<float>(v[i]);
    }
    for (int64_t i = 0; i < size; ++i) At(kY, sequence, head, query)[i] = T(mixed[i] / sum);
  }

  Machine& machine_;
  const std::vector<CudnnTensor>& tensors_;
  const std::vector<void*>& data_;
};

}  // namespace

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
