#include <algorithm>
#include <ranges>

#include "kernels/generic/families.h"
#include "kernels/generic/grams.h"

namespace braid::generic {
namespace {

// The places of a merge that pay for the search with which an item starts.
constexpr int64_t kMergeChunk = 32;

Loop Numbers(int64_t count) { return LoopOver({count}, {{1}}); }

absl::Status RequireRowMajor(PrepareContext& context, std::initializer_list<int> inputs) {
  for (int index : inputs) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(index));
  return absl::OkStatus();
}

}  // namespace

Passes TruePositions(PrepareContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(0));
  const auto nodes = [](const Compact& body) {
    return std::max<int64_t>(portable::CeilDiv(body.children, Compact::kChildren), 1);
  };
  std::vector<Compact> levels = {{.children = context.input(0).size()}};
  while (nodes(levels.back()) > 1) {
    const Compact last = levels.back();
    levels.push_back(
        {.level = last.level + nodes(last), .below = last.level, .children = nodes(last)});
  }
  const int64_t root = levels.back().level;
  context.SetScratchBytes((root + 1) * 8);
  std::vector<Pass> passes;
  const auto add = [&](Compact body, Compact::Pass on_elements, Compact::Pass on_nodes) {
    body.root = root;
    body.pass = body.level == 0 ? on_elements : on_nodes;
    passes.push_back({Numbers(nodes(body)), body, 2 * Compact::kChildren});
  };
  for (const Compact& body : levels) add(body, Compact::kCount, Compact::kClimb);
  for (const Compact& body : std::views::reverse(levels)) {
    add(body, Compact::kWrite, Compact::kDescend);
  }
  return passes;
}

Passes UnravelPositions(PrepareContext& context) {
  BRAID_RETURN_IF_ERROR(RequireRowMajor(context, {0, 1}));
  const Unravel body{context.input(1).size(), context.input(0).size()};
  return std::vector<Pass>{{Numbers(body.positions), body, 2 * static_cast<double>(body.rank)}};
}

Passes GroupSlices(PrepareContext& context) {
  const TensorDesc& x = context.input(0);
  SortSlices body{.slices = context.output(0).shape[1]};
  body.size = x.size() / body.slices;
  context.SetScratchBytes((2 * body.slices + x.size()) * 8);
  Shape keys = DenseStrides(x.shape);
  if (context.node().Has("axis")) {
    const int64_t axis = context.node().Int("axis");
    keys = With(DenseStrides(With(x.shape, axis, 1)), axis, body.size);
  }
  std::vector<Pass> passes = {{LoopOver(x.shape, {{}, x.strides, keys}), body, 4}};
  for (body.pass = SortSlices::kMerge; body.run < body.slices; body.run *= 2) {
    body.chunk = std::min(2 * body.run, kMergeChunk);
    passes.push_back({Numbers(portable::CeilDiv(body.slices, body.chunk)), body,
                      10 * static_cast<double>(body.chunk)});
    body.from = body.slices - body.from;
  }
  body.pass = SortSlices::kGroup;
  passes.push_back({Numbers(body.slices), body, 50});
  return passes;
}

Passes KeptBoxes(PrepareContext& context) {
  BRAID_RETURN_IF_ERROR(RequireRowMajor(context, {0, 1, 2}));
  const Shape& shape = context.input(1).shape;
  const int64_t lists = shape[0] * shape[1];
  const int64_t boxes = shape[2];
  context.SetScratchBytes(lists * (boxes + 1) * 8);
  const Loop over_lists = LoopOver({shape[0], shape[1]}, {{shape[1], 1}, {4 * boxes}});
  const auto pass = [&](Suppress::Pass which, const Loop& loop, double box_ns) {
    return Pass{loop,
                Suppress{.lists = lists,
                         .boxes = boxes,
                         .centered = context.node().Int("center_point_box") != 0,
                         .limits_scores = context.input(2).size() > 2,
                         .pass = which},
                box_ns * static_cast<double>(boxes)};
  };
  return std::vector{pass(Suppress::kKeep, over_lists, 50), pass(Suppress::kCount, Numbers(1), 0),
                     pass(Suppress::kWrite, over_lists, 0.1)};
}

Passes CountGrams(PrepareContext& context) {
  BRAID_RETURN_IF_ERROR(RequireRowMajor(context, {0, 1, 2, 3}));
  const int64_t counts = context.output(0).size();
  context.SetScratchBytes(counts * 8);
  const auto pass = [&](TallyGrams::Pass which, int64_t items, double item_ns) {
    return Pass{Numbers(items), TallyGrams{ReadGramPool(context), which}, item_ns};
  };
  return std::vector{pass(TallyGrams::kClear, counts, 1),
                     pass(TallyGrams::kCount, context.input(0).size(), 20),
                     pass(TallyGrams::kWrite, counts, 2)};
}

}  // namespace braid::generic
