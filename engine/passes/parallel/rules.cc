#include "engine/passes/parallel/rules.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

constexpr int kNoAxis = -1;

// Axes that run side by side through a node, as a letter does through an einsum.
struct Lane {
  std::vector<int> inputs;
  int output = kNoAxis;  // Of every output. None where the node sums along the lane.
  bool proven = true;    // False if an input might turn out to be broadcast along it.
};

// The lanes of a node, all of whose values have known ranks. It mixes along every other axis.
struct Lanes {
  const Graph& graph;
  const Node& node;
  std::vector<Lane> found = {};
  std::vector<std::pair<int, int>> undecided = {};  // Inputs' axes that are neither.

  const Dims& in(int index) const { return DimsOf(graph, node.inputs[index]); }
  const Dims& out() const { return DimsOf(graph, node.outputs[0]); }
  int rank(int index) const { return static_cast<int>(in(index).size()); }
  int out_rank() const { return static_cast<int>(out().size()); }
  int inputs() const { return static_cast<int>(node.inputs.size()); }
  int axis() const { return static_cast<int>(node.Int("axis")); }

  // A lane to an output axis, from these axes of the first inputs.
  void Add(int output, std::vector<int> axes = {}) {
    axes.resize(node.inputs.size(), kNoAxis);
    for (int index = 0; index < inputs(); ++index) {
      if (!node.HasInput(index)) axes[index] = kNoAxis;
    }
    found.push_back({std::move(axes), output});
  }

  // Puts in the last lane an input that broadcasts to the output, once `shift` axes are appended.
  void Broadcast(int index, int shift = 0) {
    if (!node.HasInput(index)) return;
    Lane& lane = found.back();
    const int axis = lane.output - (out_rank() - rank(index) - shift);
    if (axis < 0) return;
    if (in(index)[axis] == out()[lane.output]) {
      lane.inputs[index] = axis;
    } else if (in(index)[axis] == 1) {
      undecided.emplace_back(index, axis);
    } else {
      lane.inputs[index] = axis;
      lane.proven = false;
    }
  }

  void Undecided(int index) {
    for (int axis = 0; axis < rank(index); ++axis) undecided.emplace_back(index, axis);
  }
};

// Whether input 1 is a list of the type in which shape arithmetic is written.
bool HasPlainTarget(const Graph& graph, const Node& node) {
  return graph.facts(node.inputs[1]).dtype == kInt64 && DimsOf(graph, node.inputs[1]).size() == 1;
}

// The first `count` axes, to which all the inputs broadcast.
void Broadcasting(Lanes& lanes, int count) {
  for (int axis = 0; axis < count; ++axis) {
    lanes.Add(axis);
    for (int index = 0; index < lanes.inputs(); ++index) lanes.Broadcast(index);
  }
}

void Elementwise(Lanes& lanes) { Broadcasting(lanes, lanes.out_rank()); }
void BeforeAxis(Lanes& lanes) { Broadcasting(lanes, lanes.axis()); }

template <int kCount>
void Leading(Lanes& lanes) {
  for (int axis = 0; axis < kCount; ++axis) lanes.Add(axis, {axis});
}

void Pool(Lanes& lanes) {
  // Indices count from the start of the whole input.
  if (!lanes.node.HasOutput(1)) Leading<2>(lanes);
}

void BesideAxis(Lanes& lanes) {
  const int end = lanes.node.Has("flatten") ? lanes.axis() : lanes.out_rank();
  for (int axis = 0; axis < end; ++axis) {
    if (axis != lanes.axis()) lanes.Add(axis, {axis});
  }
}

void Concat(Lanes& lanes) {
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    if (axis != lanes.axis()) lanes.Add(axis, std::vector<int>(lanes.inputs(), axis));
  }
}

void Expand(Lanes& lanes) {
  if (!ToNumbers(lanes.out()) && !HasPlainTarget(lanes.graph, lanes.node)) {
    lanes.Undecided(0);
    return;
  }
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    lanes.Add(axis);
    lanes.Broadcast(0);
  }
}

void Transpose(Lanes& lanes) {
  const std::vector<int64_t>& perm = lanes.node.Ints("perm");
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    lanes.Add(axis, {static_cast<int>(perm[axis])});
  }
}

void Reduce(Lanes& lanes) {
  const Node& node = lanes.node;
  if (!node.Has("axes") || (node.HasInput(1) && !lanes.graph.IsConstant(node.inputs[1]))) {
    lanes.Undecided(0);
    return;
  }
  for (int axis = 0, output = 0; axis < lanes.rank(0); ++axis) {
    const bool reduced = std::ranges::count(node.Ints("axes"), axis) > 0;
    if (!reduced) lanes.Add(output, {axis});
    if (!reduced || node.Int("keepdims") != 0) ++output;
  }
}

void Slice(Lanes& lanes) {
  const Node& node = lanes.node;
  const auto open = [&](int index) {
    return node.HasInput(index) && !lanes.graph.IsConstant(node.inputs[index]);
  };
  if (open(3) || open(4) || !ToNumbers(lanes.in(1))) {
    lanes.Undecided(0);
    return;
  }
  const auto list = [&](int index) {
    return ToShape(ReadInts(lanes.graph.facts(node.inputs[index]).constant));
  };
  const int count = static_cast<int>(Product(lanes.in(1)).number());
  const Shape axes = node.HasInput(3) ? list(3) : RowMajorOrder(count);
  std::vector<int64_t> steps(lanes.out_rank(), 1);
  for (int i = 0; node.HasInput(4) && i < count; ++i) {
    steps[axes[i] < 0 ? axes[i] + lanes.out_rank() : axes[i]] = list(4)[i];
  }
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    // Bounds that take all of an axis also take all of a shorter one.
    if (steps[axis] == 1 && lanes.in(0)[axis] == lanes.out()[axis]) {
      lanes.Add(axis, {axis});
    } else if (lanes.out()[axis].HasUnknown()) {
      lanes.undecided.emplace_back(0, axis);
    }
  }
}

void Gather(Lanes& lanes) {
  const int first = lanes.axis();
  const int count = lanes.rank(1);
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    if (axis >= first && axis < first + count) {
      lanes.Add(axis, {kNoAxis, axis - first});
    } else {
      lanes.Add(axis, {axis < first ? axis : axis - count + 1});
    }
  }
}

// A fused product's bias and residual both broadcast to the result.
void MatMul(Lanes& lanes) {
  const int a = lanes.rank(0);
  const int b = lanes.rank(1);
  const int rows = a > 1 ? 1 : 0;
  const int columns = b > 1 ? 1 : 0;
  const int batch = lanes.out_rank() - rows - columns;
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    if (axis < batch) {
      lanes.Add(axis);
      if (a > 2) lanes.Broadcast(0, columns - 1);
      if (b > 2) lanes.Broadcast(1, rows - 1);
    } else if (axis < batch + rows) {
      lanes.Add(axis, {a - 2});
    } else {
      lanes.Add(axis, {kNoAxis, b - 1});
    }
    lanes.Broadcast(2);
    lanes.Broadcast(3);
  }
  if (lanes.node.op == "MatMul") lanes.Add(kNoAxis, {a - 1, b - 1 - columns});
}

void Conv(Lanes& lanes) {
  lanes.Add(0, {0, kNoAxis, kNoAxis, 0});
  const int64_t groups = lanes.node.Int("group");
  if (groups == 1) {
    lanes.Add(1, {kNoAxis, 0, 0, 1});
    if (lanes.node.op == "Conv") lanes.Add(kNoAxis, {1, 1});
  } else if (lanes.in(0)[1] == groups && lanes.out()[1] == groups) {
    lanes.Add(1, {1, 0, 0, 1});
  }
}

using Rule = void (*)(Lanes&);

constexpr std::pair<std::string_view, Rule> kRules[] = {
    {"AveragePool", Pool},      {"Concat", Concat},       {"Conv", Conv},
    {"Expand", Expand},         {"FusedConv", Conv},      {"FusedMatMul", MatMul},
    {"Gather", Gather},         {"LRN", Leading<1>},      {"LayerNormalization", BeforeAxis},
    {"LogSoftmax", BesideAxis}, {"MatMul", MatMul},       {"MaxPool", Pool},
    {"ReduceMax", Reduce},      {"ReduceMean", Reduce},   {"ReduceMin", Reduce},
    {"ReduceSum", Reduce},      {"Slice", Slice},         {"Softmax", BesideAxis},
    {"Split", BesideAxis},      {"Transpose", Transpose},
};

Rule FindRule(const Node& node) {
  if (IsElementwise(node.op)) return Elementwise;
  for (const auto& [op, rule] : kRules) {
    if (op == node.op) return rule;
  }
  return nullptr;
}

bool RanksAreKnown(const Graph& graph, const Node& node) {
  const auto known = [&](ValueId id) { return id == kNoValue || graph.facts(id).shape; };
  return std::ranges::all_of(node.inputs, known) && std::ranges::all_of(node.outputs, known);
}

Lanes FindLanes(const Graph& graph, const Node& node) {
  Lanes lanes{graph, node};
  if (const Rule rule = FindRule(node)) rule(lanes);
  return lanes;
}

Passage Unchanged(const Node& node) {
  return {Cuts(node.inputs.size()), Cuts(node.outputs.size())};
}

Passage Along(const Node& node, const Lane& lane, const Dims& parts) {
  Passage passage = Unchanged(node);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (lane.inputs[i] != kNoAxis) passage.inputs[i] = Cut{lane.inputs[i], parts};
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (lane.output != kNoAxis && node.HasOutput(i)) passage.outputs[i] = Cut{lane.output, parts};
  }
  return passage;
}

// The cut of `to` that deals out the same elements as a cut of `from`. In row-major order a cut is
// a pattern that repeats, so it lands on the innermost axis that spans whole periods.
std::optional<Cut> Reshaped(std::span<const Dim> from, const Cut& cut, std::span<const Dim> to) {
  const Dim stride = Product(from.subspan(cut.axis + 1));
  for (int axis = static_cast<int>(to.size()); axis-- > 0;) {
    if (!Quotient(Product(to.subspan(axis)), cut.period() * stride)) continue;
    Cut result{axis, {}};
    for (const Dim& part : cut.parts) {
      const std::optional<Dim> extent = Quotient(part * stride, Product(to.subspan(axis + 1)));
      if (!extent) return std::nullopt;
      result.parts.push_back(*extent);
    }
    return result;
  }
  return std::nullopt;
}

// Whether a Reshape's target can be made to suit a portion. Extents that are numbers are written
// out. Of the others, a 0 copies the input's extent, which must then be cut exactly if its own is.
bool CanRetarget(const Graph& graph, const Node& node, const Cut& in, const Cut& out) {
  const Dims& shape = DimsOf(graph, node.outputs[0]);
  if (node.op != "Reshape" || ToNumbers(shape)) return true;
  const std::optional<Dims>& target = graph.facts(node.inputs[1]).elements;
  if (!target || !HasPlainTarget(graph, node)) return false;
  for (int axis : {in.axis, out.axis}) {
    if (axis >= std::ssize(shape) || shape[axis].is_number()) continue;
    const Dim& extent = (*target)[axis];
    if (extent == 0 ? in.axis != out.axis : extent != -1 && !extent.IsNonNegative()) return false;
  }
  return true;
}

// A Split along the cut axis deals out each of its outputs, so its input has them as parts.
std::optional<Passage> Rejoined(const Graph& graph, const Node& node, const Cuts& wanted) {
  const int axis = static_cast<int>(node.Int("axis"));
  Passage passage = Unchanged(node);
  Cut joined{axis, {}};
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Dim& extent = DimsOf(graph, node.outputs[i])[axis];
    const Cut cut = wanted[i].value_or(Cut{axis, {extent}});
    const std::optional<Dim> repeats = Quotient(extent, cut.period());
    if (cut.axis != axis || !extent.is_number() || repeats != Dim(1)) return std::nullopt;
    joined.parts.insert(joined.parts.end(), cut.parts.begin(), cut.parts.end());
    passage.outputs[i] = cut;
  }
  passage.inputs[0] = std::move(joined);
  return passage;
}

}  // namespace

absl::StatusOr<Passage> Forward(const Graph& graph, const Node& node, int input, const Cut& cut) {
  const auto unknown = [] { return absl::UnknownError("it does not keep them along one axis"); };
  if (!RanksAreKnown(graph, node) || FindSchema(node.op)->kind == Schema::kComposite) {
    return unknown();
  }
  if (OnlyReshapes(node)) {
    const Dims& from = DimsOf(graph, node.inputs[0]);
    // An axis of extent 1 could have gone anywhere.
    if (input != 0 || from[cut.axis] == 1) return unknown();
    Passage passage = Unchanged(node);
    passage.inputs[0] = cut;
    passage.outputs[0] = Reshaped(from, cut, DimsOf(graph, node.outputs[0]));
    if (!passage.outputs[0]) return unknown();
    return passage;
  }
  if (FindRule(node) == nullptr) return Unsupported("no rule shows that it keeps them apart");
  const Lanes lanes = FindLanes(graph, node);
  for (const Lane& lane : lanes.found) {
    if (lane.inputs[input] != cut.axis || lane.output == kNoAxis) continue;
    if (!lane.proven) return unknown();
    return Along(node, lane, cut.parts);
  }
  if (std::ranges::count(lanes.undecided, std::pair(input, cut.axis)) > 0) return unknown();
  return Invalid("it works across them, along axis ", cut.axis, " of \"",
                 graph.values[node.inputs[input]].name, "\"");
}

std::optional<Passage> Backward(const Graph& graph, const Node& node, const Cuts& wanted) {
  const auto first = std::ranges::find_if(wanted, [](const auto& cut) { return cut.has_value(); });
  if (first == wanted.end() || !RanksAreKnown(graph, node)) return std::nullopt;
  const Cut& cut = first->value();
  if (OnlyReshapes(node)) {
    const std::optional<Cut> in =
        Reshaped(DimsOf(graph, node.outputs[0]), cut, DimsOf(graph, node.inputs[0]));
    if (!in || !CanRetarget(graph, node, *in, cut)) return std::nullopt;
    Passage passage = Unchanged(node);
    passage.inputs[0] = in;
    passage.outputs[0] = cut;
    return passage;
  }
  if (node.op == "Split" && node.Int("axis") == cut.axis) return Rejoined(graph, node, wanted);
  if (std::ranges::any_of(wanted, [&](const auto& other) { return other && other != cut; })) {
    return std::nullopt;
  }
  const Lanes lanes = FindLanes(graph, node);
  for (const Lane& lane : lanes.found) {
    if (lane.output == cut.axis && lane.proven) return Along(node, lane, cut.parts);
  }
  return std::nullopt;
}

std::optional<Passage> Contraction(const Graph& graph, const Node& node) {
  if (!RanksAreKnown(graph, node)) return std::nullopt;
  const Lanes lanes = FindLanes(graph, node);
  for (const Lane& lane : lanes.found) {
    if (lane.output != kNoAxis) continue;
    const Dim& extent = lanes.in(0)[lane.inputs[0]];
    if (extent == lanes.in(1)[lane.inputs[1]]) return Along(node, lane, {extent});
  }
  return std::nullopt;
}

bool OnlyReshapes(const Node& node) {
  return FindSchema(node.op)->view == FindSchema("Reshape")->view;
}

std::optional<Dim> Quotient(const Dim& a, const Dim& b) {
  if (a == 0 || b == 0) return std::nullopt;
  Dim quotient = Dim::FloorDiv(a, b);
  if (quotient * b != a) return std::nullopt;
  return quotient;
}

}  // namespace braid::engine
