#include "engine/generation/attention_check.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/host_tensor.h"
#include "engine/generation/probe.h"

namespace braid::engine {
namespace {

// Indexes the row-major elements of a value by token, and by place within the token's heads.
class TokenRows {
 public:
  TokenRows(const Shape& shape, int64_t axis)
      : tokens_(shape[axis]), inner_(ElementCount(std::span(shape).subspan(axis + 1))) {}

  int64_t At(int64_t token, int64_t i) const {
    return (i / inner_ * tokens_ + token) * inner_ + i % inner_;
  }

 private:
  int64_t tokens_;
  int64_t inner_;
};

class LayerCheck {
 public:
  LayerCheck(const Decoder& decoder, std::span<const Backend> backends, const AttentionLayer& layer)
      : decoder_(decoder),
        layer_(layer),
        leaves_{layer.query.id, layer.key.id, layer.value.id,
                decoder.graph.inputs[layer.key_cache.input],
                decoder.graph.inputs[layer.value_cache.input]},
        probe_(decoder, backends, layer.result.id, leaves_) {}

  std::string Key() const { return probe_.Key(); }

  absl::StatusOr<int64_t> FindWindow(int64_t context, bool on_prompts) const {
    BRAID_ASSIGN_OR_RETURN(const int64_t first, FirstSeen(context - 1));
    const int64_t window = first > 0 ? context - first : 0;
    for (const int64_t position : {context / 3, context - 2}) {
      if (window == 0) break;
      BRAID_ASSIGN_OR_RETURN(const int64_t own, FirstSeen(position));
      if (own != std::max<int64_t>(position + 1 - window, 0))
        return Unsupported("its mask is no sliding window");
    }
    for (const Lengths lengths : {Lengths{6, 1}, Lengths{std::min<int64_t>(context - 1, 70), 1},
                                  Lengths{0, 5}, Lengths{3, 4}}) {
      if (on_prompts || lengths.count == 1) BRAID_RETURN_IF_ERROR(Compare(lengths, window));
    }
    return window;
  }

 private:
  enum Role { kQuery, kKey, kValue };
  // Gives an element of the token at a position.
  using Elements = absl::FunctionRef<float(Role role, int64_t position, int64_t i)>;

  Shape ShapeOf(ValueId id, Lengths lengths) const {
    return lengths.Of(decoder_.graph.facts(id).shape).value();
  }

  absl::StatusOr<std::vector<double>> Run(Lengths lengths, Elements elements) const {
    const int64_t axes[] = {layer_.query.token_axis, layer_.key.token_axis, layer_.value.token_axis,
                            layer_.key_cache.axis, layer_.value_cache.axis};
    constexpr Role kRoles[] = {kQuery, kKey, kValue, kKey, kValue};
    std::vector<Tensor> tensors;
    for (size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
      const Shape shape = ShapeOf(leaves_[leaf], lengths);
      BRAID_ASSIGN_OR_RETURN(const Tensor tensor, AllocateTensor(kFloat32, shape));
      const int64_t first = leaf <= kValue ? lengths.past : 0;
      const int64_t inner = ElementCount(std::span(shape).subspan(axes[leaf] + 1));
      float* to = tensor.values<float>().data();
      for (int64_t outer = 0; outer < ElementCount(std::span(shape).first(axes[leaf])); ++outer) {
        for (int64_t token = 0; token < shape[axes[leaf]]; ++token) {
          for (int64_t i = 0; i < inner; ++i)
            *to++ = elements(kRoles[leaf], first + token, outer * inner + i);
        }
      }
      tensors.push_back(tensor);
    }
    BRAID_ASSIGN_OR_RETURN(const Tensor result, probe_.Run(lengths, tensors));
    if (!std::ranges::equal(result.shape(), ShapeOf(layer_.result.id, lengths)))
      return Unsupported("its result has another shape");
    return ReadReals(result);
  }

  // The earliest position whose value reaches the token at `position`.
  absl::StatusOr<int64_t> FirstSeen(int64_t position) const {
    const auto sees_one_before = [&](int64_t end) -> absl::StatusOr<bool> {
      BRAID_ASSIGN_OR_RETURN(const std::vector<double> y,
                             Run({position, 1}, [&](Role role, int64_t at, int64_t /*i*/) {
                               return role == kValue && at < end ? 1024.0F : 0.0F;
                             }));
      return std::ranges::min(y) > 0;
    };
    int64_t low = 0;
    // Most layers see the very first, so that is asked first.
    for (int64_t high = position, end = 1; low < high; end = (low + high) / 2 + 1) {
      BRAID_ASSIGN_OR_RETURN(const bool sees, sees_one_before(end));
      (sees ? high : low) = sees ? end - 1 : end;
    }
    return low;
  }

  absl::Status Compare(Lengths lengths, int64_t window) const {
    // Eighths, which every float type holds. Scores come out near 1 whatever the scale is.
    const double gain =
        std::exp2(std::round(-std::log2(std::abs(layer_.scale) * std::sqrt(layer_.key.size) / 3)));
    const int64_t width = layer_.query.heads * std::max(layer_.key.size, layer_.value.size);
    std::vector<float> noise(3 * (lengths.past + lengths.count) * width);
    std::ranges::generate(noise, [random = std::minstd_rand(lengths.past + 1)]() mutable {
      return static_cast<float>(random() % 17) / 8 - 1;
    });
    const auto element = [&](Role role, int64_t position, int64_t i) {
      return noise[(position * 3 + role) * width + i] *
             static_cast<float>(role == kQuery ? gain : 1);
    };
    BRAID_ASSIGN_OR_RETURN(const std::vector<double> y, Run(lengths, element));
    const TokenRows rows(ShapeOf(layer_.result.id, lengths), layer_.result.token_axis);
    const DType type = decoder_.graph.facts(layer_.result.id).dtype;
    const double tolerance = type == kFloat16 ? 4e-3 : type == kBFloat16 ? 3e-2 : 2e-5;
    for (int64_t token = 0; token < lengths.count; ++token) {
      for (int64_t head = 0; head < layer_.query.heads; ++head) {
        const std::vector<double> expected = Attended(element, lengths.past + token, head, window);
        for (int64_t i = 0; i < layer_.value.size; ++i) {
          if (std::abs(y[rows.At(token, head * layer_.value.size + i)] - expected[i]) <= tolerance)
            continue;
          return Unsupported("on ", lengths.count, " tokens after ", lengths.past,
                             " it differs from causal attention with the scale ", layer_.scale,
                             ". It may have a bias, or let tokens see later ones");
        }
      }
    }
    return absl::OkStatus();
  }

  std::vector<double> Attended(Elements element, int64_t position, int64_t head,
                               int64_t window) const {
    const int64_t group = head / (layer_.query.heads / layer_.key.heads);
    std::vector<double> mixed(layer_.value.size);
    double sum = 0;
    for (int64_t at = window > 0 ? std::max<int64_t>(position + 1 - window, 0) : 0; at <= position;
         ++at) {
      double score = 0;
      for (int64_t i = 0; i < layer_.key.size; ++i) {
        score += double{element(kQuery, position, head * layer_.key.size + i)} *
                 element(kKey, at, group * layer_.key.size + i);
      }
      const double weight = std::exp(score * layer_.scale);
      sum += weight;
      for (int64_t i = 0; i < layer_.value.size; ++i)
        mixed[i] += weight * element(kValue, at, group * layer_.value.size + i);
    }
    for (double& each : mixed) each /= sum;
    return mixed;
  }

  const Decoder& decoder_;
  const AttentionLayer& layer_;
  const std::vector<ValueId> leaves_;  // The new tokens' three, and the past's two.
  const Probe probe_;
};

// The matmul that a softmax's scores come from, or null.
const Node* ScoresOf(const Decoder& decoder, const Node& softmax) {
  const Node* node = &softmax;
  while (node != nullptr && node->op != "MatMul") {
    const auto from = std::ranges::find_if(node->inputs, [&](ValueId id) {
      return id != kNoValue && decoder.sources[id] == Decoder::Source::kTokens;
    });
    node = from != node->inputs.end() ? decoder.Producer(*from) : nullptr;
  }
  return node;
}

}  // namespace

absl::Status CheckAttention(const Decoder& decoder, std::span<const Backend> backends,
                            int64_t context, bool on_prompts, std::span<AttentionLayer> layers) {
  std::unordered_map<std::string, int64_t> windows;
  for (AttentionLayer& layer : layers) {
    const LayerCheck check(decoder, backends, layer);
    const auto [known, is_new] = windows.try_emplace(check.Key());
    if (is_new) {
      const absl::StatusOr<int64_t> window = check.FindWindow(context, on_prompts);
      if (!window.ok())
        return Annotate(absl::StrCat(layer.last->Label(), ": did not recognize its attention"),
                        window.status());
      known->second = *window;
    }
    layer.window = known->second;
  }
  return absl::OkStatus();
}

absl::Status CheckCausal(const Decoder& decoder, std::span<const Backend> backends) {
  constexpr Lengths kPrompt = {0, 5};
  bool has_softmax = false;
  for (const Node& softmax : decoder.graph.nodes) {
    if (softmax.op != "Softmax") continue;
    has_softmax = true;
    const Node* const scores = ScoresOf(decoder, softmax);
    const std::optional<Shape> shape =
        scores != nullptr ? kPrompt.Of(decoder.graph.facts(scores->outputs[0]).shape)
                          : std::nullopt;
    if (!shape) return Unsupported(softmax.Label(), ": did not recognize its scores");
    BRAID_ASSIGN_OR_RETURN(const Tensor zeros, AllocateTensor(kFloat32, *shape));
    std::ranges::fill(zeros.values<float>(), 0.0F);
    BRAID_ASSIGN_OR_RETURN(const Tensor weights,
                           Probe(decoder, backends, softmax.outputs[0], {scores->outputs[0]})
                               .Run(kPrompt, {&zeros, 1}));
    for (int64_t i = 0; const double weight : ReadReals(weights)) {
      const bool is_earlier = i % kPrompt.count <= i / kPrompt.count % kPrompt.count;
      if (is_earlier != (weight > 0))
        return Unsupported(softmax.Label(), ": its mask is not causal");
      ++i;
    }
  }
  return has_softmax ? absl::OkStatus()
                     : Unsupported("found no attention in the branch for prompts");
}

}  // namespace braid::engine
