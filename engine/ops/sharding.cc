#include "engine/ops/sharding.h"

#include <algorithm>

#include "engine/core/host_tensor.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {

void ShardingAxes::Add(int output, std::vector<int> axes) {
  axes.resize(node.inputs.size(), kNoAxis);
  for (int index = 0; index < inputs(); ++index) {
    if (!node.HasInput(index)) axes[index] = kNoAxis;
  }
  found.push_back({std::move(axes), output});
}

void ShardingAxes::Broadcast(int index, int shift) {
  if (!node.HasInput(index)) return;
  ShardedAxis& sharded = found.back();
  const int axis = sharded.output - (out_rank() - rank(index) - shift);
  if (axis < 0) return;
  if (in(index)[axis] == out()[sharded.output]) {
    sharded.inputs[index] = axis;
  } else if (in(index)[axis] == 1) {
    undecided.emplace_back(index, axis);
  } else {
    sharded.inputs[index] = axis;
    sharded.proven = false;
  }
}

void ShardingAxes::Undecided(int index) {
  for (int axis = 0; axis < rank(index); ++axis) undecided.emplace_back(index, axis);
}

std::optional<ShardingRule> FindShardingRule(const Graph& graph, const Node& node) {
  const Schema& schema = SchemaOf(node);
  const bool sums_rows = schema.Is(Schema::kSumsColumns) && node.outputs.size() > 1;
  if (schema.sharding == nullptr || sums_rows || !RanksAreKnown(graph, node)) return std::nullopt;
  ShardingAxes axes{{}, graph, node};
  schema.sharding(axes);
  if (!axes.has_rule) return std::nullopt;
  return ShardingRule{std::move(axes.found), std::move(axes.undecided)};
}

bool RanksAreKnown(const Graph& graph, const Node& node) {
  const auto known = [&](ValueId id) { return id == kNoValue || graph.facts(id).shape; };
  return std::ranges::all_of(node.inputs, known) && std::ranges::all_of(node.outputs, known);
}

namespace shard {
namespace {

// The first `count` axes, to which all the inputs broadcast.
void Broadcasting(ShardingAxes& axes, int count) {
  for (int axis = 0; axis < count; ++axis) {
    axes.Add(axis);
    for (int index = 0; index < axes.inputs(); ++index) axes.Broadcast(index);
  }
}

}  // namespace

void Elementwise(ShardingAxes& axes) { Broadcasting(axes, axes.out_rank()); }
void BeforeAxis(ShardingAxes& axes) { Broadcasting(axes, axes.axis()); }
void BeforeMatrices(ShardingAxes& axes) { Broadcasting(axes, axes.out_rank() - 2); }

void Batch(ShardingAxes& axes) { axes.Add(0, {0}); }

void BatchAndChannels(ShardingAxes& axes) {
  // MaxPool's indices count from the start of the whole input.
  axes.has_rule = !axes.node.HasOutput(1);
  for (int axis : {0, 1}) axes.Add(axis, {axis});
}

void BesideAxis(ShardingAxes& axes) {
  // Some operators read the axis from an input, which may not be known yet.
  if (!axes.node.Has("axis")) {
    axes.Undecided(0);
    return;
  }
  const int end = axes.node.Has("flatten") ? axes.axis() : axes.out_rank();
  for (int axis = 0; axis < end; ++axis) {
    if (axis != axes.axis()) axes.Add(axis, {axis});
  }
}

void AllBesideAxis(ShardingAxes& axes) {
  for (int axis = 0; axis < axes.out_rank(); ++axis) {
    if (axis != axes.axis()) axes.Add(axis, std::vector<int>(axes.inputs(), axis));
  }
}

void FirstInput(ShardingAxes& axes) {
  for (int axis = 0; axis < axes.out_rank(); ++axis) axes.Add(axis, {axis});
}

void Expand(ShardingAxes& axes) {
  if (!ToNumbers(axes.out()) && !HasPlainTarget(axes.graph, axes.node)) {
    axes.Undecided(0);
    return;
  }
  for (int axis = 0; axis < axes.out_rank(); ++axis) {
    axes.Add(axis);
    axes.Broadcast(0);
  }
}

void Transpose(ShardingAxes& axes) {
  const std::vector<int64_t>& perm = axes.node.Ints("perm");
  for (int axis = 0; axis < axes.out_rank(); ++axis) {
    axes.Add(axis, {static_cast<int>(perm[axis])});
  }
}

void Reduce(ShardingAxes& axes) {
  const Node& node = axes.node;
  if (!node.Has("axes") || (node.HasInput(1) && !axes.graph.IsConstant(node.inputs[1]))) {
    axes.Undecided(0);
    return;
  }
  for (int axis = 0, output = 0; axis < axes.rank(0); ++axis) {
    const bool reduced = std::ranges::count(node.Ints("axes"), axis) > 0;
    if (!reduced) axes.Add(output, {axis});
    if (!reduced || node.Int("keepdims") != 0) ++output;
  }
}

void Slice(ShardingAxes& axes) {
  const Node& node = axes.node;
  const auto open = [&](int index) {
    return node.HasInput(index) && !axes.graph.IsConstant(node.inputs[index]);
  };
  if (open(3) || open(4) || !ToNumbers(axes.in(1))) {
    axes.Undecided(0);
    return;
  }
  const auto list = [&](int index) {
    return ToShape(ReadInts(axes.graph.facts(node.inputs[index]).constant));
  };
  const int count = static_cast<int>(Product(axes.in(1)).number());
  const Shape sliced = node.HasInput(3) ? list(3) : RowMajorOrder(count);
  std::vector<int64_t> steps(axes.out_rank(), 1);
  std::vector<bool> drops_some(axes.out_rank());
  for (int i = 0; i < count; ++i) {
    const int64_t axis = sliced[i] < 0 ? sliced[i] + axes.out_rank() : sliced[i];
    if (node.HasInput(4)) steps[axis] = list(4)[i];
    drops_some[axis] = steps[axis] != 1 || (!open(1) && list(1)[i] > 0);
  }
  for (int axis = 0; axis < axes.out_rank(); ++axis) {
    // Bounds that take all of an axis also take all of a shorter one.
    if (steps[axis] == 1 && axes.in(0)[axis] == axes.out()[axis]) {
      axes.Add(axis, {axis});
    } else if (axes.out()[axis].HasUnknown() ||
               (!drops_some[axis] && !axes.in(0)[axis].is_number())) {
      axes.undecided.emplace_back(0, axis);
    }
  }
}

void Gather(ShardingAxes& axes) {
  const int first = axes.axis();
  const int count = axes.rank(1);
  for (int axis = 0; axis < axes.out_rank(); ++axis) {
    if (axis >= first && axis < first + count) {
      axes.Add(axis, {kNoAxis, axis - first});
    } else {
      axes.Add(axis, {axis < first ? axis : axis - count + 1});
    }
  }
}

// Beside the axis, indices address their own place in the data, whose extent may be greater.
void ByElementIndices(ShardingAxes& axes) {
  for (int axis = 0; axis < axes.out_rank(); ++axis) {
    if (axis == axes.axis()) {
      if (axes.node.op == "GatherElements") axes.Add(axis, {kNoAxis, axis});
    } else if (axes.in(0)[axis] == axes.in(1)[axis]) {
      axes.Add(axis, {axis, axis, axis});
    } else {
      for (int index = 0; index < axes.inputs(); ++index) axes.undecided.emplace_back(index, axis);
    }
  }
}

void GatherNd(ShardingAxes& axes) {
  for (int axis = 0; axis < axes.rank(1) - 1; ++axis) {
    axes.Add(axis, {axis < axes.node.Int("batch_dims") ? axis : kNoAxis, axis});
  }
}

void AllBatched(ShardingAxes& axes) { axes.Add(0, std::vector<int>(axes.inputs(), 0)); }

// A fused product's bias and residual both broadcast to the result.
void MatMul(ShardingAxes& axes) {
  const int a = axes.rank(0);
  const int b = axes.rank(1);
  const int rows = a > 1 ? 1 : 0;
  const int columns = b > 1 ? 1 : 0;
  const int batch = axes.out_rank() - rows - columns;
  for (int axis = 0; axis < axes.out_rank(); ++axis) {
    if (axis < batch) {
      axes.Add(axis);
      if (a > 2) axes.Broadcast(0, columns - 1);
      if (b > 2) axes.Broadcast(1, rows - 1);
    } else if (axis < batch + rows) {
      axes.Add(axis, {a - 2});
    } else {
      axes.Add(axis, {kNoAxis, b - 1});
    }
    axes.Broadcast(2);
    axes.Broadcast(3);
  }
  if (!axes.node.Has("activation")) axes.Add(kNoAxis, {a - 1, b - 1 - columns});
}

void Conv(ShardingAxes& axes) {
  axes.Add(0, {0, kNoAxis, kNoAxis, 0});
  const int64_t groups = axes.node.Int("group");
  if (groups == 1) {
    axes.Add(1, {kNoAxis, 0, 0, 1});
    if (!axes.node.Has("activation")) axes.Add(kNoAxis, {1, 1});
  } else if (axes.in(0)[1] == groups && axes.out()[1] == groups) {
    axes.Add(1, {1, 0, 0, 1});
  }
}

}  // namespace shard
}  // namespace braid::engine
