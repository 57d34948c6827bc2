#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/shapes/guards.h"

namespace braid::engine {
namespace {

class EpilogueFuser {
 public:
  EpilogueFuser(Graph& graph, const Target& target, Guards& guards)
      : graph_(graph), index_(graph), target_(target), guards_(guards) {}

  absl::Status Visit(Node& node) {
    if (node.op == "Add") return VisitSum(node);
    if (node.op == "Reshape") Unflatten(node);
    if (!HasTrait(node, Schema::kEpilogue)) return absl::OkStatus();
    std::optional<Node> fused = OpenProduct(node.inputs[0]);
    if (!fused || (node.op != "Relu" && fused->op != "FusedMatMul")) return absl::OkStatus();
    const bool tanh_gelu = node.op == "Gelu" && node.String("approximate") != "none";
    fused->attributes["activation"] = tanh_gelu ? std::string("GeluTanh") : node.op;
    if (target_.Supports(graph_, *fused)) Replace(node, *std::move(fused));
    return absl::OkStatus();
  }

 private:
  const Dims& ShapeOf(ValueId id) const { return graph_.facts(id).shape.value(); }

  // The product that computes `id` for one reader alone, as a fused node with no activation yet.
  std::optional<Node> OpenProduct(ValueId id) const {
    for (const auto& [plain, fused] :
         {std::pair{"MatMul", "FusedMatMul"}, std::pair{"Conv", "FusedConv"}}) {
      const Node* product = index_.PrivateProducer(id, plain);
      if (product == nullptr) product = index_.PrivateProducer(id, fused);
      if (product == nullptr) continue;
      Node result = *product;
      result.op = fused;
      result.inputs.resize(kResidual + 1, kNoValue);
      result.attributes.try_emplace("activation", "none");
      if (result.String("activation") == "none" && target_.Supports(graph_, result)) return result;
    }
    return std::nullopt;
  }

  // Exporters flatten the leading axes for a Gemm and restore them after it, which would part the
  // product from its epilogue.
  void Unflatten(Node& restore) const {
    const Node* product = index_.PrivateProducer(restore.inputs[0], "MatMul");
    if (product == nullptr) product = index_.PrivateProducer(restore.inputs[0], "FusedMatMul");
    if (product == nullptr || product->HasInput(kResidual)) return;
    const Node* flatten = index_.PrivateProducer(product->inputs[0], "Reshape");
    if (flatten == nullptr) return;
    Dims shape = ShapeOf(flatten->inputs[0]);
    const Dims& weights = ShapeOf(product->inputs[1]);
    if (shape.size() < 2 || weights.size() != 2 || !guards_.Equal(shape.back(), weights.front())) {
      return;
    }
    shape.back() = weights.back();
    if (!guards_.SameShape(shape, ShapeOf(restore.outputs[0]))) return;
    Node whole = *product;
    whole.inputs[0] = flatten->inputs[0];
    Replace(restore, std::move(whole));
  }

  absl::Status VisitSum(Node& node) {
    auto orders = EitherOrder(node);
    // Values are numbered as they are computed. Of two products the later one takes the sum, so
    // that the earlier one's input need not live on.
    if (orders[0].first < orders[1].first) std::swap(orders[0], orders[1]);
    for (const auto& [product, addend] : orders) {
      std::optional<Node> fused = OpenProduct(product);
      if (!fused || fused->HasInput(kResidual)) continue;
      if (TakesBias(*fused, ShapeOf(product), addend)) {
        BRAID_ASSIGN_OR_RETURN(fused->inputs[kBias], AsVector(addend));
      } else if (guards_.SameShape(ShapeOf(addend), ShapeOf(product))) {
        fused->inputs[kResidual] = addend;
      } else {
        continue;
      }
      Replace(node, *std::move(fused));
      break;
    }
    return absl::OkStatus();
  }

  bool TakesBias(const Node& fused, const Dims& shape, ValueId addend) const {
    const auto is_matrix = [&](int input) { return ShapeOf(fused.inputs[input]).size() >= 2; };
    const Dims& bias = ShapeOf(addend);
    return fused.op == "FusedMatMul" && !fused.HasInput(kBias) && is_matrix(0) && is_matrix(1) &&
           !bias.empty() && bias.size() <= shape.size() &&
           (bias.size() == 1 ||
            (graph_.IsConstant(addend) &&
             std::count(bias.begin(), bias.end() - 1, 1) + 1 == std::ssize(bias))) &&
           guards_.Equal(bias.back(), shape.back());
  }

  absl::StatusOr<ValueId> AsVector(ValueId id) {
    const Value value = graph_.values[id];
    const Tensor& row = value.facts.constant;
    if (!row.has_value() || row.shape().size() == 1) return id;
    BRAID_ASSIGN_OR_RETURN(const Tensor vector, AllocateTensor(row.dtype(), Shape{row.size()}));
    BRAID_RETURN_IF_ERROR(WithElements(row, [&] {
      PackElements(row, vector.data());
      return absl::OkStatus();
    }));
    return graph_.AddConstant(value.name, vector);
  }

  static void Replace(Node& node, Node fused) {
    while (fused.inputs.back() == kNoValue) fused.inputs.pop_back();
    fused.outputs = node.outputs;
    node = std::move(fused);
  }

  Graph& graph_;
  const GraphIndex index_;
  const Target& target_;
  Guards& guards_;
};

}  // namespace

absl::Status FuseEpilogues(Graph& graph, const Target& target, Guards& guards) {
  EpilogueFuser fuser(graph, target, guards);
  for (Node& node : graph.nodes) BRAID_RETURN_IF_ERROR(fuser.Visit(node));
  return absl::OkStatus();
}

}  // namespace braid::engine
