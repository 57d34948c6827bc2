// Exporters scale a decoder's keys, and repeat its keys and values for each head of a group, before
// they multiply by them. Both copy the whole cache. The product's other operand is small, so it
// takes the scale instead, and the heads of a group become its rows.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/first_real.h"
#include "engine/graph/caches.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/rewrite/splicer.h"

namespace braid::engine {
namespace {

// A node on the way from a cache to a product, and the input by which the cache enters it.
struct Hop {
  const Node* node = nullptr;
  int input = 0;

  bool scales() const { return node->op == "Mul" || node->op == "Div"; }
};

bool OnlyRearranges(const Node& node) {
  return SchemaOf(node).kind == Schema::kView && node.op != "BitCast";
}

class Rewriter {
 public:
  Rewriter(Graph& graph, const std::vector<Cache>& caches)
      : graph_(graph),
        splicer_(graph),
        producers_(graph.values.size()),
        is_cache_(graph.values.size()) {
    for (const Node& node : graph.nodes) producers_[node.outputs[0]] = &node;
    for (const Cache& cache : caches) is_cache_[graph.outputs[cache.output].value] = true;
  }

  void Run() {
    splicer_.Run([&](const Node& node) {
      if (node.op == "MatMul" || node.op == "FusedMatMul") Rewrite(node);
    });
  }

 private:
  Shape ShapeOf(ValueId id) const { return ConcreteShape(graph_, id); }

  // Whether `node` only scales that input, by a number that the other operand can take.
  bool IsScale(const Node& node, int input) const {
    if (node.op != "Mul" && (node.op != "Div" || input != 0)) return false;
    const Tensor& factor = graph_.facts(node.inputs[1 - input]).constant;
    if (!factor.has_value() || factor.size() != 1 || !IsFloat(factor.dtype()) ||
        ShapeOf(node.inputs[input]) != ShapeOf(node.outputs[0])) {
      return false;
    }
    if (factor.dtype() != kFloat16) return true;
    // With so short a range, the other operand could overflow if it grew, or vanish if it shrank
    // much.
    const double size = std::abs(FirstReal(factor));
    const double shrinkage = node.op == "Mul" ? 1 / size : size;
    return shrinkage >= 1 && shrinkage <= 32;
  }

  // The views and scales that make `id` of a cache, first to last. Empty if anything else does.
  std::vector<Hop> WayTo(ValueId id) const {
    std::vector<Hop> way;
    while (!is_cache_[id]) {
      const Node* node = producers_[id];
      if (node == nullptr) return {};
      const bool is_view = OnlyRearranges(*node) && node->outputs.size() == 1;
      const int input = is_view || IsScale(*node, 0) ? 0 : 1;
      if (input == 1 && !IsScale(*node, 1)) return {};
      way.push_back({node, input});
      id = node->inputs[input];
    }
    std::ranges::reverse(way);
    return way;
  }

  void Rewrite(const Node& product) {
    if (ElementCount(ShapeOf(product.outputs[0])) == 0 ||
        ElementCount(ShapeOf(product.inputs[1])) == 0) {
      return;
    }
    const std::vector<Hop> way = WayTo(product.inputs[1]);
    if (way.empty()) return;
    Node result = product;
    ValueId& a = result.inputs[0];
    ValueId b = way[0].node->inputs[way[0].input];
    bool scaled = false;
    for (const Hop& hop : way) {
      const Node& node = *hop.node;
      if (hop.scales()) {
        a = splicer_.Add(
            {node.name, node.op, {a, splicer_.Reshape(node.inputs[1 - hop.input], {})}, {}},
            ShapeOf(a));
        scaled = true;
      } else if (scaled) {
        Node view = node;
        view.inputs[0] = b;
        b = splicer_.Add(std::move(view), ShapeOf(node.outputs[0]));
      } else {
        b = node.outputs[0];
      }
    }
    result.inputs[1] = b;
    if (!StackGroups(result) && scaled) splicer_.Keep(std::move(result));
  }

  // Also of a value that this product's rewrite has added.
  const Node* ViewThatMakes(ValueId id) const {
    const Node* node = id < std::ssize(producers_) ? producers_[id] : nullptr;
    for (const Node& added : splicer_.added()) {
      if (added.outputs[0] == id) node = &added;
    }
    return node != nullptr && OnlyRearranges(*node) ? node : nullptr;
  }

  // a [..., G*R, S, K] times b [..., G*R, K, N], where b repeats each of G matrices R times, is
  // a [..., G, R*S, K] times those matrices.
  bool StackGroups(Node& product) {
    std::vector<const Node*> views;  // From b back to the Expand.
    const Node* expand = ViewThatMakes(product.inputs[1]);
    for (; expand != nullptr && expand->op != "Expand"; expand = ViewThatMakes(expand->inputs[0])) {
      views.push_back(expand);
    }
    if (expand == nullptr) return false;
    const ValueId source = expand->inputs[0];
    const Shape wide = ShapeOf(expand->outputs[0]);  // [..., G, R, rows, columns]
    if (wide.size() < 4) return false;
    Shape groups = wide;
    groups.end()[-3] = 1;
    if (ShapeOf(source) != groups) return false;
    groups.erase(groups.end() - 3);
    Shape heads = groups;
    heads.end()[-3] *= wide.end()[-3];

    // Strides say what the views amount to, however the exporter has spelled them.
    const DType dtype = graph_.facts(source).dtype;
    TensorDesc seen = TensorDesc::RowMajor(dtype, wide);
    for (auto node = views.rbegin(); node != views.rend(); ++node) {
      const std::optional<View> view = SchemaOf(**node).view(graph_, **node, 0, seen);
      if (!view || view->offset != 0) return false;
      seen = view->desc;
    }
    const TensorDesc plain = TensorDesc::RowMajor(dtype, heads);
    const bool transposed = !seen.SameLayout(plain);
    if (transposed) {
      std::swap(seen.shape.end()[-1], seen.shape[std::max(seen.rank() - 2, 0)]);
      std::swap(seen.strides.end()[-1], seen.strides[std::max(seen.rank() - 2, 0)]);
    }
    Shape stacked = ShapeOf(product.inputs[0]);
    if (!seen.SameLayout(plain) || stacked.size() != heads.size() ||
        !std::equal(heads.begin(), heads.end() - 2, stacked.begin())) {
      return false;
    }

    ValueId b = splicer_.Reshape(source, groups);
    if (transposed) {
      const Shape order = RowMajorOrder(static_cast<int>(groups.size()));
      std::vector<int64_t> perm(order.begin(), order.end());
      std::swap(perm.end()[-1], perm.end()[-2]);
      std::swap(groups.end()[-1], groups.end()[-2]);
      b = splicer_.Add({product.name, "Transpose", {b}, {}, {{"perm", perm}}}, groups);
    }
    stacked.end()[-3] = groups.end()[-3];
    stacked.end()[-2] *= wide.end()[-3];
    product.inputs[0] = splicer_.Reshape(product.inputs[0], stacked);
    product.inputs[1] = b;
    stacked.back() = groups.back();
    if (product.HasInput(kResidual)) {
      product.inputs[kResidual] = splicer_.Reshape(product.inputs[kResidual], stacked);
    }
    const ValueId output = product.outputs[0];
    splicer_.ReshapeInto(splicer_.Add(std::move(product), stacked), output);
    return true;
  }

  Graph& graph_;
  Splicer splicer_;
  std::vector<const Node*> producers_;
  std::vector<bool> is_cache_;
};

}  // namespace

bool ReadCachesInPlace(Graph& graph) {
  const std::vector<Cache> caches = FindCaches(graph);
  if (!caches.empty()) Rewriter(graph, caches).Run();
  return !caches.empty();
}

}  // namespace braid::engine
