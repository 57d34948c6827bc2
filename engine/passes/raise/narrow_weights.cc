#include "engine/passes/raise/narrow_weights.h"

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/packed_bits.h"
#include "engine/ops/fused_operands.h"
#include "engine/ops/per_tensor.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/decompose/byte_levels.h"
#include "engine/passes/decompose/term.h"
#include "engine/passes/rewrite/new_forms.h"
#include "engine/passes/rewrite/ranges.h"
#include "engine/passes/rewrite/splicer.h"

namespace braid::engine {
namespace {

// Fewer weights are folded: as floats they take little memory, and their kernel can pack them once.
constexpr int64_t kFewestNarrowWeights = int64_t{1} << 16;

// Whether the node goes through all of its weights in every run, and so takes longer than
// dequantizing them does. A recurrent layer would also pack them in every run, and the two copies
// in the arena would take more memory than folded weights.
bool MultipliesByWeights(const Node& node) {
  return FactorCount(node) > 0 || IsAny(node, {"ConvTranspose"});
}

bool Rearranges(const Node& node) {
  return IsAny(node, {"Cast"}) || (OnlyMoves(node) && SchemaOf(node).kind != Schema::kKernel);
}

// By value, whether constants alone give it.
std::vector<bool> FindFixedValues(const Graph& graph) {
  std::vector<bool> is_fixed(graph.values.size());
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) is_fixed[id] = graph.IsConstant(id);
  const auto fixed = [&](ValueId id) { return id == kNoValue || is_fixed[id]; };
  for (const Node& node : graph.nodes) {
    if (!std::ranges::all_of(node.inputs, fixed)) continue;
    for (ValueId id : node.outputs) {
      if (id != kNoValue) is_fixed[id] = true;
    }
  }
  return is_fixed;
}

// The elements as bytes: each in one of its own, or else packed as ONNX packs them.
Tensor AsBytes(const Tensor& tensor, bool packs) {
  packs &= IsSubByte(tensor.dtype());
  const int64_t bytes = packs ? PackedBytes(tensor.dtype(), tensor.size()) : tensor.size();
  return DeferTensor(kUInt8, Shape{bytes}, [=](std::byte* target) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const auto held, HoldElements(tensor));
    const std::span<const std::byte> elements(held.get(), tensor.size());
    packs ? PackSubBytes(tensor.dtype(), elements, target)
          : static_cast<void>(std::ranges::copy(elements, target));
    return absl::OkStatus();
  });
}

class WeightKeeper {
 public:
  WeightKeeper(Graph& graph, NewForms& forms)
      : graph_(graph),
        forms_(forms),
        is_fixed_(FindFixedValues(graph)),
        needs_floats_(graph.values.size()) {
    for (ValueId id : graph.Results()) needs_floats_[id] = true;
    const auto fixed = [&](ValueId id) { return id == kNoValue || is_fixed_[id]; };
    const auto needed = [&](ValueId id) { return id != kNoValue && needs_floats_[id]; };
    for (const Node& node : std::views::reverse(graph.nodes)) {
      // A ConvTranspose's decomposition gathers the taps of each phase.
      const bool passes_on = Rearranges(node) || IsAny(node, {"Gather"});
      const bool suits = std::ranges::all_of(node.inputs, fixed)
                             ? passes_on && std::ranges::none_of(node.outputs, needed)
                             : MultipliesByWeights(node);
      for (ValueId id : node.inputs) {
        if (id != kNoValue && !suits) needs_floats_[id] = true;
      }
    }
  }

  // The nodes that take its place, if any do.
  std::vector<Node> Rewrite(const Node& node) {
    Decomposer out(graph_, node);
    if (HasLargeBnb4Weights(graph_, node)) {
      WriteBnb4(out);
    } else if (IsAny(node, {"DequantizeLinear"}) && StaysNarrow(node)) {
      WriteLinear(out);
    }
    return std::move(out).Finish();
  }

 private:
  bool StaysNarrow(const Node& node) const {
    const Tensor& values = graph_.facts(node.inputs[0]).constant;
    const Facts& scale = graph_.facts(node.inputs[1]);
    return values.size() >= kFewestNarrowWeights && DTypeBits(values.dtype()) <= 8 &&
           is_fixed_[node.outputs[0]] && !needs_floats_[node.outputs[0]] && scale.shape &&
           ToNumbers(*scale.shape) && scale.dtype != kFloat64 &&
           (!node.HasInput(2) || graph_.IsConstant(node.inputs[2]));
  }

  void WriteLinear(Decomposer& out) {
    const Node& node = out.node();
    const Tensor values = out.facts(0).constant;
    const Shape shape = out.shape(0);
    const int64_t block = node.Int("block_size");
    // See WeightsOperand. Where they can, the weights that share a scale lie along the last axis.
    std::vector<int64_t> extents = {1, 1, values.size()};
    Shape scales = {1, 1, 1};
    if (!HasOneElement(out.facts(1))) {
      const int64_t axis = node.Int("axis");
      extents = {ElementCount(std::span(shape).first(axis)), shape[axis],
                 ElementCount(std::span(shape).subspan(axis + 1))};
      scales[1] = shape[axis];
      if (block > 0) scales = {extents[0], (shape[axis] + block - 1) / block, extents[2]};
    }
    const auto bytes = [&](const Tensor& tensor, bool packs) {
      return forms_.Of<Tensor>({tensor}, packs ? NewForms::kPackedBytes : NewForms::kBytes,
                               [&] { return AsBytes(tensor, packs); });
    };
    std::vector<ValueId> inputs = {
        out.Constant(bytes(values, true)), out.Constant(ByteLevels(values.dtype())),
        out.Reshape(Term(out, 1).As(kFloat32).id(), scales),
        node.HasInput(2) ? out.Constant(bytes(out.facts(2).constant, false)) : kNoValue};
    ValueId weights = out.Reshape(Dequantized(out, inputs, extents, block), shape);
    if (const DType type = out.output_facts().dtype; type != kFloat32) {
      Attributes cast = {{"to", int64_t{type}}};
      if (type != kFloat64 && type == out.dtype(1)) cast["implicit"] = 1;
      weights = out.Op("Cast", {weights}, cast);
    }
    out.Return(weights);
  }

  // The blocks run on from column to column.
  static void WriteBnb4(Decomposer& out) {
    const Node& node = out.node();
    const Shape shape = {node.Int("N"), node.Int("K")};
    const ValueId flat =
        Dequantized(out,
                    {out.input(1), out.Constant(Bnb4Levels(node.Int("quant_type"))),
                     out.Reshape(Term(out, 2).As(kFloat32).id(), {1, -1, 1})},
                    {1, ElementCount(shape), 1}, node.Int("block_size"));
    const Term a = Term(out, 0).Wide();
    const Term weights(out, out.Reshape(flat, shape), kFloat32);
    Return(a.Op("MatMul", {weights.As(a.dtype()).Transpose({1, 0})}), 0);
  }

  static ValueId Dequantized(Decomposer& out, std::vector<ValueId> inputs,
                             std::vector<int64_t> extents, int64_t block) {
    const int64_t size = std::clamp<int64_t>(block, 1, extents[1]);
    return out.Op(std::string(kDequantizeWeightsOp), std::move(inputs),
                  {{"extents", std::move(extents)}, {"block_size", size}});
  }

  Graph& graph_;
  NewForms& forms_;
  const std::vector<bool> is_fixed_;
  std::vector<bool> needs_floats_;  // By value: whether it had better be folded.
};

// Holds back each DequantizeWeights, and what is made of it and constants, until a node reads it.
class WeightDelayer {
 public:
  explicit WeightDelayer(Graph& graph) : graph_(graph), is_fixed_(FindFixedValues(graph)) {}

  void Run() {
    given_ = std::exchange(graph_.nodes, {});
    for (Node& node : given_) {
      const auto varying = std::ranges::find_if(
          node.inputs, [&](ValueId id) { return id != kNoValue && !is_fixed_[id]; });
      if (varying != node.inputs.end()) {
        Emit(node, *varying);
      } else if (node.op == kDequantizeWeightsOp ||
                 std::ranges::any_of(node.inputs, [&](ValueId id) { return held_.contains(id); })) {
        for (ValueId id : node.outputs) {
          if (id != kNoValue) held_[id] = &node;
        }
      } else {
        Emit(node, kNoValue);
      }
    }
    while (!held_.empty()) Emit(*held_.begin()->second, kNoValue);
  }

 private:
  void Emit(Node& node, ValueId after) {
    for (ValueId id : node.outputs) held_.erase(id);
    for (ValueId id : node.inputs) {
      if (const auto held = held_.find(id); held != held_.end()) Emit(*held->second, after);
    }
    if (node.op == kDequantizeWeightsOp && after != kNoValue) {
      node.inputs.resize(WeightsOperand::kCount, kNoValue);
      node.inputs[WeightsOperand::kAfter] = after;
    }
    graph_.nodes.push_back(std::move(node));
  }

  Graph& graph_;
  const std::vector<bool> is_fixed_;
  std::vector<Node> given_;
  std::map<ValueId, Node*> held_;  // By each of their outputs.
};

}  // namespace

bool HasLargeBnb4Weights(const Graph& graph, const Node& node) {
  return IsAny(node, {"com.microsoft.MatMulBnb4"}) &&
         graph.facts(node.inputs[2]).dtype != kFloat64 &&
         2 * graph.facts(node.inputs[1]).constant.size() >= kFewestNarrowWeights;
}

bool KeepWeightsNarrow(Graph& graph, NewForms& forms) {
  WeightKeeper keeper(graph, forms);
  return SpliceNodes(graph, std::bind_front(&WeightKeeper::Rewrite, &keeper));
}

void DequantizeWeightsLate(Graph& graph) {
  if (std::ranges::count(graph.nodes, kDequantizeWeightsOp, &Node::op) > 0)
    WeightDelayer(graph).Run();
}

}  // namespace braid::engine
