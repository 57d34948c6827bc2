// Small layers, spelled in the ways that exporters spell them. Each has the input "x".

#ifndef BRAID_TESTS_PASSES_PARALLEL_MODELS_H_
#define BRAID_TESTS_PASSES_PARALLEL_MODELS_H_

#include <cstdint>
#include <vector>

#include "braid/graph_builder.h"

namespace braid::test {

class Layers : public GraphBuilder {
 public:
  // Random, and small enough to keep a sum of `terms` products near 1.
  Value Weight(const std::vector<int64_t>& shape, int64_t terms = 1);
  Value Linear(Value x, int64_t in, int64_t out);
  Value Conv(Value x, int64_t in, int64_t out, int64_t kernel, int64_t groups = 1);
  Value Slice(Value x, int64_t start, int64_t end, int64_t axis);
  // One extent of a value, as a list.
  Value Extent(Value x, int64_t axis);
  Value ReshapeTo(Value x, const std::vector<Value>& extents);
  Graph Finish(Value y);

 private:
  uint64_t seed_ = 0;
};

// These two take [batch, seq, width].
enum class MlpStyle { kPlain, kGemm, kGated, kFusedGate };
Graph Mlp(MlpStyle style, int64_t width, int64_t hidden);

struct Attention {
  enum Projection { kSeparate, kSplit, kSliced, kStacked };
  static constexpr int64_t kHeadWidth = 4;

  int64_t width() const { return heads * kHeadWidth; }
  // It also takes an int64 "mask" of [batch, seq].
  Graph Build() const;

  Projection projection = kSeparate;
  int64_t heads = 12;
  int64_t key_heads = 12;
  bool rotary = false;
  bool merges_batch = false;  // Its scores are [batch * heads, seq, seq].
  bool is_operator = false;   // ONNX's causal Attention and RotaryEmbedding.
};

// Takes [batch, 3, 4, 4].
Graph Cnn();

// Two products with random views and arithmetic, within each row, between them. Takes [batch, 4].
Graph RandomBlock(uint64_t seed);

}  // namespace braid::test

#endif  // BRAID_TESTS_PASSES_PARALLEL_MODELS_H_
