#include "engine/passes/partition/lanes.h"

#include <algorithm>
#include <string_view>

#include "engine/core/host_tensor.h"
#include "engine/ops/registry.h"

namespace braid::engine {
namespace {

// What a rule reads, and adds lanes to.
struct Survey : Lanes {
  const Graph& graph;
  const Node& node;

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

// The first `count` axes, to which all the inputs broadcast.
void Broadcasting(Survey& lanes, int count) {
  for (int axis = 0; axis < count; ++axis) {
    lanes.Add(axis);
    for (int index = 0; index < lanes.inputs(); ++index) lanes.Broadcast(index);
  }
}

void Elementwise(Survey& lanes) { Broadcasting(lanes, lanes.out_rank()); }
void BeforeAxis(Survey& lanes) { Broadcasting(lanes, lanes.axis()); }

template <int kCount>
void Leading(Survey& lanes) {
  for (int axis = 0; axis < kCount; ++axis) lanes.Add(axis, {axis});
}

void BesideAxis(Survey& lanes) {
  // Some operators read the axis from an input, which may not be known yet.
  if (!lanes.node.Has("axis")) {
    lanes.Undecided(0);
    return;
  }
  const int end = lanes.node.Has("flatten") ? lanes.axis() : lanes.out_rank();
  for (int axis = 0; axis < end; ++axis) {
    if (axis != lanes.axis()) lanes.Add(axis, {axis});
  }
}

void Concat(Survey& lanes) {
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    if (axis != lanes.axis()) lanes.Add(axis, std::vector<int>(lanes.inputs(), axis));
  }
}

void Expand(Survey& lanes) {
  if (!ToNumbers(lanes.out()) && !HasPlainTarget(lanes.graph, lanes.node)) {
    lanes.Undecided(0);
    return;
  }
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    lanes.Add(axis);
    lanes.Broadcast(0);
  }
}

void Transpose(Survey& lanes) {
  const std::vector<int64_t>& perm = lanes.node.Ints("perm");
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    lanes.Add(axis, {static_cast<int>(perm[axis])});
  }
}

void Reduce(Survey& lanes) {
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

void Slice(Survey& lanes) {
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
  std::vector<bool> drops_some(lanes.out_rank());
  for (int i = 0; i < count; ++i) {
    const int64_t axis = axes[i] < 0 ? axes[i] + lanes.out_rank() : axes[i];
    if (node.HasInput(4)) steps[axis] = list(4)[i];
    drops_some[axis] = steps[axis] != 1 || (!open(1) && list(1)[i] > 0);
  }
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    // Bounds that take all of an axis also take all of a shorter one.
    if (steps[axis] == 1 && lanes.in(0)[axis] == lanes.out()[axis]) {
      lanes.Add(axis, {axis});
    } else if (lanes.out()[axis].HasUnknown() ||
               (!drops_some[axis] && !lanes.in(0)[axis].is_number())) {
      lanes.undecided.emplace_back(0, axis);
    }
  }
}

void Gather(Survey& lanes) {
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

// Beside the axis, indices address their own place in the data, whose extent may be greater.
void ByElementIndices(Survey& lanes) {
  for (int axis = 0; axis < lanes.out_rank(); ++axis) {
    if (axis == lanes.axis()) {
      if (lanes.node.op == "GatherElements") lanes.Add(axis, {kNoAxis, axis});
    } else if (lanes.in(0)[axis] == lanes.in(1)[axis]) {
      lanes.Add(axis, {axis, axis, axis});
    } else {
      for (int index = 0; index < lanes.inputs(); ++index)
        lanes.undecided.emplace_back(index, axis);
    }
  }
}

void GatherNd(Survey& lanes) {
  for (int axis = 0; axis < lanes.rank(1) - 1; ++axis) {
    lanes.Add(axis, {axis < lanes.node.Int("batch_dims") ? axis : kNoAxis, axis});
  }
}

// Every input has the batch as its first axis.
void Batched(Survey& lanes) { lanes.Add(0, std::vector<int>(lanes.inputs(), 0)); }

// A fused product's bias and residual both broadcast to the result.
void MatMul(Survey& lanes) {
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

void Conv(Survey& lanes) {
  lanes.Add(0, {0, kNoAxis, kNoAxis, 0});
  const int64_t groups = lanes.node.Int("group");
  if (groups == 1) {
    lanes.Add(1, {kNoAxis, 0, 0, 1});
    if (lanes.node.op == "Conv") lanes.Add(kNoAxis, {1, 1});
  } else if (lanes.in(0)[1] == groups && lanes.out()[1] == groups) {
    lanes.Add(1, {1, 0, 0, 1});
  }
}

void Attention(Survey& lanes) { Broadcasting(lanes, lanes.out_rank() - 2); }

// Tables that positions index are read whole.
void RotaryEmbedding(Survey& lanes) {
  for (int axis = 0; axis < lanes.out_rank() - 1; ++axis) {
    lanes.Add(axis);
    for (int index : lanes.node.HasInput(3) ? std::vector{0, 3} : std::vector{0, 1, 2}) {
      lanes.Broadcast(index);
    }
  }
}

void AppendToCache(Survey& lanes) {
  lanes.Add(0, {0, 0, 0});
  lanes.Add(1, {1, 1});
}

using Rule = void (*)(Survey&);

constexpr std::pair<std::string_view, Rule> kRules[] = {
    {"AppendToCache", AppendToCache},
    {"AveragePool", Leading<2>},
    {"BitCast", Elementwise},
    {"Col2Im", Leading<1>},
    {"Concat", Concat},
    {"Conv", Conv},
    {"CumProd", BesideAxis},
    {"CumSum", BesideAxis},
    {"Expand", Expand},
    {"FusedAttention", Attention},
    {"FusedRotaryEmbedding", RotaryEmbedding},
    {"FusedConv", Conv},
    {"FusedMatMul", MatMul},
    {"Gather", Gather},
    {"GatherElements", ByElementIndices},
    {"GatherND", GatherNd},
    {"GridSample", Batched},
    {"LRN", Leading<1>},
    {"LayerNormalization", BeforeAxis},
    {"FusedRmsNorm", BeforeAxis},
    {"LogSoftmax", BesideAxis},
    {"LpPool", Leading<2>},
    {"MatMul", MatMul},
    {"MaxPool", Leading<2>},
    {"ReduceMax", Reduce},
    {"ReduceMean", Reduce},
    {"ReduceMin", Reduce},
    {"ReduceProd", Reduce},
    {"ReduceSum", Reduce},
    {"ResampleAxis", BesideAxis},
    {"ScatterElements", ByElementIndices},
    {"Slice", Slice},
    {"Softmax", BesideAxis},
    {"Split", BesideAxis},
    {"TopK", BesideAxis},
    {"TensorScatter", Batched},
    {"Transpose", Transpose},
};

Rule FindRule(const Node& node) {
  if (IsElementwise(node.op)) return Elementwise;
  // Its indices count from the start of the whole input.
  if (node.op == "MaxPool" && node.HasOutput(1)) return nullptr;
  for (const auto& [op, rule] : kRules) {
    if (op == node.op) return rule;
  }
  return nullptr;
}

}  // namespace

std::optional<Lanes> FindLanes(const Graph& graph, const Node& node) {
  const Rule rule = FindRule(node);
  if (rule == nullptr || !RanksAreKnown(graph, node)) return std::nullopt;
  Survey survey{{}, graph, node};
  rule(survey);
  return Lanes{std::move(survey.found), std::move(survey.undecided)};
}

bool RanksAreKnown(const Graph& graph, const Node& node) {
  const auto known = [&](ValueId id) { return id == kNoValue || graph.facts(id).shape; };
  return std::ranges::all_of(node.inputs, known) && std::ranges::all_of(node.outputs, known);
}

}  // namespace braid::engine
