// Exporters scale a decoder's keys, and repeat its keys and values for each head of a group, before
// they multiply by them. Both copy the whole cache. The product's other operand is small, so it
// takes the scale instead, and the heads of a group become its rows.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/ops/caches.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/rewrite/splicer.h"
#include "engine/passes/shapes/guards.h"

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
  Rewriter(Graph& graph, const std::vector<Cache>& caches, Guards& guards)
      : graph_(graph),
        guards_(guards),
        splicer_(graph),
        producers_(graph.values.size()),
        is_cache_(graph.values.size()) {
    for (const Node& node : graph.nodes) producers_[node.outputs[0]] = &node;
    for (const Cache& cache : caches) is_cache_[graph.outputs[cache.output].value] = true;
  }

  void Run() {
    splicer_.Run([&](const Node& node) {
      if (node.op == "MatMul") Rewrite(node);
    });
  }

 private:
  Dims ShapeOf(ValueId id) const { return graph_.facts(id).shape.value(); }

  // Whether `node` only scales that input, by a number that the other operand can take.
  bool IsScale(const Node& node, int input) const {
    if (node.op != "Mul" && (node.op != "Div" || input != 0)) return false;
    const Facts& factor = graph_.facts(node.inputs[1 - input]);
    if (!IsFloat(factor.dtype) || !IsKnownFromShapes(factor) ||
        Product(factor.shape.value()) != 1 ||
        factor.shape->size() > ShapeOf(node.inputs[input]).size()) {
      return false;
    }
    if (factor.dtype != kFloat16) return true;
    // With so short a range, the other operand could overflow if it grew, or vanish if it shrank
    // much.
    const double size = std::abs(PinScalar(factor, guards_).value());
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
    const std::vector<Hop> way = WayTo(product.inputs[1]);
    if (way.empty() || guards_.IsEmpty(ShapeOf(product.outputs[0])) ||
        guards_.IsEmpty(ShapeOf(product.inputs[1]))) {
      return;
    }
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

  // The axes of `wide` that are not 1, in the order in which a row-major walk over the last view's
  // result steps through them. Nothing if a view splits one, or drops elements.
  std::optional<std::vector<size_t>> OrderAfter(const Dims& wide,
                                                std::span<const Node* const> views) const {
    std::vector<size_t> order;
    for (size_t axis = 0; axis < wide.size(); ++axis) {
      if (!guards_.IsOne(wide[axis])) order.push_back(axis);
    }
    for (const Node* view : views) {
      const Dims from = ShapeOf(view->inputs[0]);
      if (view->op != "Transpose") {
        if (!OnlyReshapes(*view) && !IsWholeSlice(*view)) return std::nullopt;
        continue;
      }
      std::vector<std::vector<size_t>> groups(from.size());
      auto next = order.begin();
      for (size_t axis = 0; axis < from.size(); ++axis) {
        for (Dim extent = 1; !guards_.Equal(extent, from[axis]); ++next) {
          if (next == order.end()) return std::nullopt;
          extent = groups[axis].empty()
                       ? wide[*next]
                       : guards_.Abbreviate(extent) * guards_.Abbreviate(wide[*next]);
          groups[axis].push_back(*next);
        }
      }
      order.clear();
      for (int64_t axis : view->Ints("perm")) {
        order.insert(order.end(), groups[axis].begin(), groups[axis].end());
      }
    }
    return order;
  }

  bool IsWholeSlice(const Node& node) const {
    if (node.op != "Slice") return false;
    if (node.HasInput(4)) {
      const std::optional<Dims>& steps = graph_.facts(node.inputs[4]).elements;
      if (!steps || std::ranges::count(*steps, 1) != std::ssize(*steps)) return false;
    }
    return guards_.SameShape(ShapeOf(node.inputs[0]), ShapeOf(node.outputs[0]));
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
    const Dims wide = ShapeOf(expand->outputs[0]);  // [..., G, R, rows, columns]
    if (wide.size() < 4) return false;
    Dims groups = wide;
    groups.end()[-3] = 1;
    if (!guards_.SameShape(ShapeOf(source), groups)) return false;
    groups.erase(groups.end() - 3);
    Dims heads = groups;
    heads.end()[-3] = heads.end()[-3] * wide.end()[-3];

    // The order of the axes says what the views amount to, however the exporter has spelled them.
    std::ranges::reverse(views);
    std::optional<std::vector<size_t>> order = OrderAfter(wide, views);
    if (!order) return false;
    const Dims seen = ShapeOf(product.inputs[1]);
    const bool transposed = !std::ranges::is_sorted(*order) || !guards_.SameShape(seen, heads);
    if (transposed) {
      std::swap(heads.end()[-1], heads.end()[-2]);
      const auto position = [&](size_t axis) { return axis + 2 == wide.size() ? axis + 2 : axis; };
      if (!std::ranges::is_sorted(*order, {}, position) || !guards_.SameShape(seen, heads)) {
        return false;
      }
    }
    Dims stacked = ShapeOf(product.inputs[0]);
    const size_t batch = heads.size() - 2;
    if (stacked.size() != heads.size() ||
        !guards_.SameShape(std::span(heads).first(batch), std::span(stacked).first(batch))) {
      return false;
    }

    // Most often this is the cache itself, before an Unsqueeze.
    ValueId b = source;
    while (const Node* view = ViewThatMakes(b)) {
      if (!OnlyReshapes(*view)) break;
      b = view->inputs[0];
    }
    b = splicer_.Reshape(b, groups);
    if (transposed) {
      std::vector<int64_t> perm(groups.size());
      std::iota(perm.begin(), perm.end(), 0);
      std::swap(perm.end()[-1], perm.end()[-2]);
      std::swap(groups.end()[-1], groups.end()[-2]);
      b = splicer_.Add({product.name, "Transpose", {b}, {}, {{"perm", perm}}}, groups);
    }
    stacked.end()[-3] = groups.end()[-3];
    stacked.end()[-2] = stacked.end()[-2] * wide.end()[-3];
    product.inputs[0] = splicer_.Reshape(product.inputs[0], stacked);
    product.inputs[1] = b;
    stacked.back() = groups.back();
    const ValueId output = product.outputs[0];
    splicer_.ReshapeInto(splicer_.Add(std::move(product), stacked), output);
    return true;
  }

  Graph& graph_;
  Guards& guards_;
  Splicer splicer_;
  std::vector<const Node*> producers_;
  std::vector<bool> is_cache_;
};

}  // namespace

void ReadCachesInPlace(Graph& graph, Guards& guards) {
  const std::vector<Cache> caches = FindCaches(graph);
  if (caches.empty()) return;
  Rewriter(graph, caches, guards).Run();
  RemoveDead(graph);
}

}  // namespace braid::engine
