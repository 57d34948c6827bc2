// One attention layer with a cache, as exporters write it, and its naive reference.

#ifndef BRAID_TESTS_GENERATION_DECODER_H_
#define BRAID_TESTS_GENERATION_DECODER_H_

#include <cstdint>
#include <vector>

#include "braid/braid.h"

namespace braid::test {

struct Decoder {
  enum Style {
    kTraced,    // A Concat of one input, and keys that are transposed and then scaled.
    kCompiled,  // Keys that are divided, and then transposed between two Reshapes.
    kOperator,  // ONNX's Attention.
  };
  static constexpr int64_t kHeads = 6;
  static constexpr int64_t kSize = 32;

  // From q, k, v, mask, past_k and past_v to y, present_k and present_v.
  Graph Build() const;

  // All but the past, for `count` tokens after `past` ones. A token's k and v depend only on its
  // position.
  TensorMap Inputs(int64_t past, int64_t count) const;
  // The keys or the values of these positions.
  Tensor Tokens(char which, int64_t begin, int64_t end) const;
  // The elements of y.
  std::vector<double> Reference(int64_t past, int64_t count) const;

  Style style = kTraced;
  int64_t groups = 2;
  int64_t batch = 2;
};

}  // namespace braid::test

#endif  // BRAID_TESTS_GENERATION_DECODER_H_
