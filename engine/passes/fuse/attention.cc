// MatMul(Softmax(Where(keep, scale * MatMul(q, k), fill) + mask), v) becomes FusedAttention. All
// between the matmuls is optional but the softmax, and nothing else may read any of it.

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/formula.h"
#include "engine/passes/rewrite/splicer.h"
#include "engine/passes/shapes/guards.h"

namespace braid::engine {
namespace {

struct Attention {
  ValueId q = kNoValue;
  ValueId k = kNoValue;
  ValueId mask = kNoValue;
  ValueId keep = kNoValue;
  bool keep_is_inverted = false;
  double scale = 1;
  float fill = 0;
  bool zero_nans = false;
  Dims scores;  // As the products see them.
  Dims masked;  // As the masks do. Exporters split and merge the heads in between.
};

Dims Leading(const Dims& shape, size_t dropped) { return {shape.begin(), shape.end() - dropped}; }

// The fewest extents that both lists can be merged from. The last stays within the last of `a`.
std::optional<Dims> CommonParts(Dims a, Dims b, Guards& guards) {
  Dims parts;
  if (guards.IsOne(a.back())) parts.emplace_back(1);
  for (;;) {
    for (Dims* list : {&a, &b}) {
      while (!list->empty() && guards.IsOne(list->back())) list->pop_back();
    }
    if (a.empty() || b.empty()) return parts;
    if (!guards.AtLeast(a.back(), b.back())) std::swap(a, b);
    if (!guards.Divides(b.back(), a.back())) return std::nullopt;
    parts.insert(parts.begin(), b.back());
    a.back() = Dim::FloorDiv(guards.Abbreviate(a.back()), guards.Abbreviate(b.back()));
    b.pop_back();
  }
}

// `own`, which broadcasts to `whole`, once that is split into `parts`.
Dims SplitLike(Dims own, const Dims& whole, const Dims& parts, Guards& guards) {
  own.insert(own.begin(), whole.size() - own.size(), 1);
  Dims split(parts.size(), 1);
  size_t part = parts.size();
  for (size_t axis = whole.size(); axis-- > 0;) {
    for (Dim left = whole[axis]; !guards.IsOne(left);) {
      --part;
      if (!guards.IsOne(own[axis])) split[part] = parts[part];
      left = Dim::FloorDiv(guards.Abbreviate(left), guards.Abbreviate(parts[part]));
    }
  }
  return split;
}

class AttentionFuser {
 public:
  AttentionFuser(Graph& graph, const Target& target, Guards& guards)
      : graph_(graph), index_(graph), splicer_(graph), target_(target), guards_(guards) {}

  void Run() {
    const Formula pattern = Pattern();
    splicer_.Run([&](const Node& node) {
      pattern.Match(index_, node.outputs[0], [&](const Formula::Values& values) {
        const std::optional<Attention> found = Read(values);
        if (!found || !target_.Supports(graph_, Fused(node, *found)) ||
            !guards_.SameShape(found->scores, ShapeOf(node.inputs[0])) ||
            guards_.IsEmpty(found->scores) || guards_.IsEmpty(ShapeOf(found->k)) ||
            guards_.IsEmpty(ShapeOf(node.inputs[1]))) {
          return false;
        }
        Replace(node, *found);
        return true;
      });
    });
  }

 private:
  enum Variable {
    kScores,  // Of the first matmul,
    kScaled,  // and once they are scaled.
    kKeep,
    kFill,
    kChosen,  // What the Where reads of the scores,
    kKept,    // and its result.
    kMask,
    kUnmasked,  // The same for the Add.
    kMasked,
    kWeights,
    kZero,
    kZeroed,  // The weights, with 0 for NaN.
  };

  Formula Pattern() const {
    const auto reshaped = [this](const Formula& formula) {
      return formula.Behind([this](ValueId id) { return BeforeReshapes(id); });
    };
    const auto any = Formula::Variable;
    const auto has_variable_b = [this](const GraphIndex&, const Node& matmul) {
      return ShapeOf(matmul.inputs[0]).size() >= 2 && IsVariableMatrix(matmul.inputs[1]);
    };
    const auto is_along_rows = [this](const GraphIndex&, const Node& softmax) {
      return softmax.Int("axis") + 1 == std::ssize(ShapeOf(softmax.inputs[0]));
    };
    const Formula scores = Formula("MatMul", {}).If(has_variable_b).Private().As(kScores);
    const Formula scaled = reshaped(scores)
                               .Behind([this](ValueId id) {
                                 double scale = 1;
                                 return BeforeScales(id, scale);
                               })
                               .As(kScaled);
    const Formula chosen = reshaped(scaled).As(kChosen);
    const Formula kept = Formula::AnyOf(
        {Formula("Where", {any(kKeep), chosen, any(kFill)}).Private().As(kKept),
         Formula("Where", {any(kKeep), any(kFill), chosen}).Private().As(kKept), scaled});
    const Formula masked =
        Formula::AnyOf({(reshaped(kept).As(kUnmasked) + any(kMask)).Private().As(kMasked), kept});
    const Formula softmax = Apply("Softmax", reshaped(masked)).If(is_along_rows).As(kWeights);
    const Formula zeroed =
        Formula("Where", {Apply("IsNaN", any(kWeights)).Private(), any(kZero), softmax});
    return Apply("MatMul",
                 reshaped(Formula::AnyOf({zeroed.Private().As(kZeroed), softmax.Private()})))
        .If(has_variable_b);
  }

  static Node Fused(const Node& product, const Attention& found) {
    return {product.name,
            "FusedAttention",
            {found.q, found.k, product.inputs[1], found.mask, found.keep},
            product.outputs,
            {{"scale", static_cast<float>(found.scale)},
             {"fill", found.fill},
             {"zero_nans", int64_t{found.zero_nans}}}};
  }

  Dims ShapeOf(ValueId id) const { return graph_.facts(id).shape.value(); }

  // A constant is better packed once, by a product of its own.
  bool IsVariableMatrix(ValueId id) const {
    return ShapeOf(id).size() >= 2 && !graph_.IsConstant(id);
  }

  std::optional<double> Scalar(ValueId id) const { return PinScalar(graph_.facts(id), guards_); }

  bool SameShape(ValueId a, ValueId b) const { return guards_.SameShape(ShapeOf(a), ShapeOf(b)); }

  // Goes back through Reshapes that keep the rows whole.
  ValueId BeforeReshapes(ValueId id) const {
    while (const Node* reshape = index_.PrivateProducer(id, "Reshape")) {
      const Dims from = ShapeOf(reshape->inputs[0]);
      const Dims to = ShapeOf(id);
      if (from.empty() || to.empty() || !guards_.Equal(from.back(), to.back())) break;
      id = reshape->inputs[0];
    }
    return id;
  }

  // Goes back through products with a number, as long as `scale` stays an ordinary one.
  ValueId BeforeScales(ValueId id, double& scale) const {
    const Node* node = index_.PrivateProducer(id, "Mul");
    if (node == nullptr) node = index_.PrivateProducer(id, "Div");
    if (node == nullptr) return id;
    for (const auto& [x, constant] : EitherOrder(*node)) {
      const std::optional<double> factor = Scalar(constant);
      const bool divides = node->op == "Div";
      if (!factor || !SameShape(x, id) || (divides && x != node->inputs[0])) continue;
      const double joined = divides ? scale / *factor : scale * *factor;
      // Far from 1, the scale may be what keeps the product within range.
      if (!(std::abs(joined) >= 0x1p-16 && std::abs(joined) <= 0x1p16)) continue;
      scale = joined;
      return BeforeScales(x, scale);
    }
    return id;
  }

  // Nothing if a constant is not a number, or if a mask widens the scores.
  std::optional<Attention> Read(const Formula::Values& values) const {
    const auto has = [&](Variable variable) { return values[variable] != kNoValue; };
    Attention found{.mask = values[kMask],
                    .keep = values[kKeep],
                    .zero_nans = has(kZeroed),
                    .scores = ShapeOf(values[kScores]),
                    .masked = ShapeOf(values[has(kKept)     ? kKept
                                             : has(kMasked) ? kMasked
                                                            : kScores])};
    if (has(kZeroed) && (index_.Uses(values[kWeights]) != 2 || Scalar(values[kZero]) != 0.0 ||
                         !SameShape(values[kWeights], values[kZeroed]))) {
      return std::nullopt;
    }
    if (has(kMasked) && !SameShape(values[kUnmasked], values[kMasked])) return std::nullopt;
    if (has(kKept)) {
      const std::optional<double> fill = Scalar(values[kFill]);
      if (!fill || !SameShape(values[kChosen], values[kKept]) ||
          (has(kMasked) && !SameShape(values[kMasked], values[kKept]))) {
        return std::nullopt;
      }
      found.fill = static_cast<float>(*fill);
      found.keep_is_inverted = index_.Producer(values[kKept])->inputs[2] == values[kChosen];
    }
    BeforeScales(values[kScaled], found.scale);
    const Node& matmul = *index_.Producer(values[kScores]);
    found.q = BeforeScales(matmul.inputs[0], found.scale);
    found.k = BeforeScales(matmul.inputs[1], found.scale);
    return found;
  }

  void Replace(const Node& product, const Attention& found) {
    const Dims result = ShapeOf(product.outputs[0]);
    const Dims rows = Leading(found.scores, 1);
    const bool regrouped = !guards_.SameShape(found.masked, found.scores);
    std::optional<Dims> parts;
    if (regrouped) {
      parts = CommonParts(rows, Leading(found.masked, 1), guards_);
      if (!parts || std::ssize(*parts) >= kMaxRank ||
          !guards_.SameShape(Leading(result, 1), rows)) {
        return;
      }
    }

    Node fused = Fused(product, found);
    if (found.keep_is_inverted) {
      fused.inputs[4] = splicer_.Add({product.name, "Not", {found.keep}, {}}, ShapeOf(found.keep));
    }
    DropOmittedInputs(fused);
    if (parts) {
      Regroup(std::move(fused), found, *parts);
    } else {
      splicer_.Keep(std::move(fused));
    }
  }

  // Splits the leading axes of all operands into `parts`. That only changes strides.
  void Regroup(Node fused, const Attention& found, const Dims& parts) {
    for (size_t i = 0; i < fused.inputs.size(); ++i) {
      if (!fused.HasInput(i)) continue;
      Dims shape = ShapeOf(fused.inputs[i]);
      if (shape.empty()) continue;
      Dims leading = Leading(shape, 1);
      // The rows of k and v are no queries.
      const bool is_shared = i == 1 || i == 2;
      if (is_shared) leading.back() = 1;
      Dims split =
          SplitLike(leading, Leading(i < 3 ? found.scores : found.masked, 1), parts, guards_);
      if (is_shared) split.back() = shape.end()[-2];
      split.push_back(shape.back());
      fused.inputs[i] = splicer_.Reshape(fused.inputs[i], split);
    }
    const ValueId output = fused.outputs[0];
    Dims result = parts;
    result.push_back(ShapeOf(output).back());
    splicer_.ReshapeInto(splicer_.Add(std::move(fused), result), output);
  }

  Graph& graph_;
  const GraphIndex index_;
  Splicer splicer_;
  const Target& target_;
  Guards& guards_;
};

}  // namespace

void FuseAttention(Graph& graph, const Target& target, Guards& guards) {
  if (std::ranges::count(graph.nodes, "Softmax", &Node::op) == 0) return;
  AttentionFuser(graph, target, guards).Run();
  RemoveDead(graph);
}

}  // namespace braid::engine
