// Small models to train, and their data.

#ifndef BRAID_TESTS_TRAINING_MODELS_H_
#define BRAID_TESTS_TRAINING_MODELS_H_

#include <cstdint>

#include "braid/braid.h"

namespace braid::test {

struct Layers {
  int64_t width = 8;
  float dropout = 0;
  bool normalizes = false;  // Over the batch, with the weights "mean" and "variance".
};

// A convolution and two dense layers. Of "x" [batch, 2, 4, 4] and "label" [batch], it gives
// "logits" and their mean cross-entropy "loss".
Graph Classifier(const Layers& layers = {});
TensorMap Batch(int64_t rows, uint64_t seed);

TensorMap WeightsNow(const Trainer& trainer);

}  // namespace braid::test

#endif  // BRAID_TESTS_TRAINING_MODELS_H_
