#include "tests/training/models.h"

#include <string>
#include <vector>

#include "tests/support/helpers.h"

namespace braid::test {

Graph Classifier(const Layers& layers) {
  GraphBuilder g;
  uint64_t seed = 0;
  const auto weight = [&](const std::string& name, const std::vector<int64_t>& shape) {
    const Tensor values = RandomFloats(shape, ++seed);
    for (float& value : values.values<float>()) value /= 4;
    return g.Weight(name, values);
  };
  Value x = g.Input("x", kFloat32, {"batch", 2, 4, 4});
  const Value label = g.Input("label", kInt64, {"batch"});
  x = g.Op("Conv", {x, weight("filters", {3, 2, 3, 3})});
  if (layers.normalizes) {
    const Value scale = weight("scale", {3});
    const Value shift = weight("shift", {3});
    const Value mean = g.Weight("mean", Floats({3}, {0, 0, 0}));
    x = g.Op("BatchNormalization",
             {x, scale, shift, mean, g.Weight("variance", Floats({3}, {1, 1, 1}))},
             {{"training_mode", 1}});
  }
  x = g.MatMul(g.Op("Flatten", {g.Tanh(x)}), weight("first", {12, layers.width}));
  x = g.Gelu(g.Add(x, weight("bias", {layers.width})));
  if (layers.dropout > 0) x = g.Dropout(x, layers.dropout);
  const Value logits = g.Op("Gemm", {x, weight("second", {4, layers.width})}, {{"transB", 1}});
  g.Output("logits", logits);
  g.Output("loss", g.Op("SoftmaxCrossEntropyLoss", {logits, label}));
  return Must(g.Build());
}

TensorMap Batch(int64_t rows, uint64_t seed) {
  std::vector<int64_t> labels(rows);
  for (int64_t i = 0; i < rows; ++i) labels[i] = (i + static_cast<int64_t>(seed)) % 4;
  return {{"x", RandomFloats({rows, 2, 4, 4}, 100 + seed)}, {"label", Int64s({rows}, labels)}};
}

TensorMap WeightsNow(const Trainer& trainer) { return Weights(Must(trainer.Trained())); }

}  // namespace braid::test
