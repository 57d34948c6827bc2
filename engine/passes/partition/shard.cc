#include "engine/passes/partition/shard.h"

#include <algorithm>
#include <optional>
#include <span>

#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/infer.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/splicer.h"
#include "engine/passes/rewrite/weights.h"

namespace braid::engine {
namespace {

struct Run {
  Dim first = 0;
  Dim count = 0;
};

// Where the units lie within one period of a cut.
std::vector<Run> Runs(const Sharding& cut, const Units& units) {
  std::vector<Run> runs;
  Dim start = 0;
  for (const Dim& part : cut.parts) {
    runs.push_back({start + Dim::FloorDiv(part, units.total) * units.first, units.Of(part)});
    start = start + part;
  }
  return runs;
}

}  // namespace

Units Units::Deal(const Dim& total, int64_t index, int64_t shares) {
  const Dim least = Dim::FloorDiv(total, shares);
  return {least * index + Dim::Min(index, total - least * shares),
          Dim::FloorDiv(total + (shares - 1 - index), shares), total};
}

ValueId NodeWriter::Op(const std::string& stem, std::string op, std::vector<ValueId> inputs,
                       Attributes attributes) {
  std::string name = absl::StrCat(stem, "/", op);
  const ValueId output = graph_.AddValue(name);
  Add({std::move(name), std::move(op), std::move(inputs), {output}, std::move(attributes)});
  return output;
}

ValueId NodeWriter::Ints(const std::string& stem, const Dims& values) {
  return AddExtents(graph_, absl::StrCat(stem, "/constant"), values);
}

absl::StatusOr<ValueId> NodeWriter::Zeros(const std::string& stem, DType dtype,
                                          const Shape& shape) {
  BRAID_ASSIGN_OR_RETURN(const Tensor zeros, AllocateTensor(dtype, shape));
  std::fill_n(static_cast<std::byte*>(zeros.data()), zeros.bytes(), std::byte{0});
  return graph_.AddConstant(absl::StrCat(stem, "/constant"), zeros);
}

ValueId NodeWriter::AllGather(const std::string& stem, ValueId shard, int axis, const Dim& extent,
                              int64_t units, int ranks) {
  Attributes attributes = {{"axis", int64_t{axis}}, {"ranks", int64_t{ranks}}};
  if (units % ranks != 0) {
    std::vector<int64_t> extents(ranks);
    const int64_t whole = shapes_ != nullptr ? shapes_->guards().Pin(extent) : extent.number();
    for (int rank = 0; rank < ranks; ++rank) {
      extents[rank] = Units::Deal(units, rank, ranks).Of(whole).number();
    }
    attributes["extents"] = std::move(extents);
  }
  return Op(stem, "AllGather", {shard}, std::move(attributes));
}

absl::StatusOr<ValueId> NodeWriter::CopyShard(ValueId id, const Sharding& cut, const Units& units) {
  for (auto [known, end] = copies_.equal_range(id); known != end; ++known) {
    if (known->second.cut == cut && known->second.units == units) return known->second.id;
  }
  const Tensor whole = graph_.facts(id).constant;
  const std::vector<Run> runs = Runs(cut, units);
  Shape shape = ToShape(whole.shape());
  Shape indices;
  for (int64_t start = 0; start < shape[cut.axis]; start += cut.period().number()) {
    for (const Run& run : runs) {
      for (int64_t i = 0; i < run.count.number(); ++i) {
        indices.push_back(start + run.first.number() + i);
      }
    }
  }
  shape[cut.axis] = std::ssize(indices);
  const Tensor part = GatheredTensor(whole, cut.axis, indices, shape);
  // A deferred shard holds the whole, which costs nothing only if that is deferred too.
  BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(whole));
  if (elements.get() == IdentityOf(whole)) BRAID_RETURN_IF_ERROR(KeepElements(part));
  const ValueId copy = graph_.AddConstant(graph_.values[id].name, part);
  copies_.emplace(id, Copy{cut, units, copy});
  return copy;
}

absl::Status NodeWriter::Finish() {
  graph_.nodes = std::move(nodes_);
  BRAID_RETURN_IF_ERROR(shapes_ != nullptr ? shapes_->Infer(graph_) : InferGraph(graph_));
  RemoveDead(graph_);
  return absl::OkStatus();
}

absl::StatusOr<ValueId> ShardWriter::Write(const Node& node, const Passage& passage) {
  Graph& graph = writer_.graph();
  Node part = node;
  part.name += suffix_;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (const std::optional<Sharding>& cut = passage.inputs[i]; cut && node.HasInput(i)) {
      BRAID_ASSIGN_OR_RETURN(part.inputs[i], Of(node.inputs[i], *cut));
    }
  }
  if (const std::optional<Sharding>& cut = passage.outputs[0]) Retarget(part, *cut);
  // Weights in blocks state their depth.
  if (!passage.outputs[0] && node.Has("K"))
    part.attributes["K"] = units_.Of(node.Int("K")).number();
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.HasOutput(i)) continue;
    part.outputs[i] = graph.AddValue(graph.values[node.outputs[i]].name + suffix_);
    if (const std::optional<Sharding>& cut = passage.outputs[i]) {
      shards_.emplace(node.outputs[i], std::pair(*cut, part.outputs[i]));
    }
  }
  const ValueId first = part.outputs[0];
  writer_.Add(std::move(part));
  return first;
}

// Rewrites what states an extent of the cut axis. The node still has the whole's outputs.
void ShardWriter::Retarget(Node& node, const Sharding& cut) {
  const Graph& graph = writer_.graph();
  const Dims shape = DimsOf(graph, node.outputs[0]);
  const Dim& extent = shape[cut.axis];
  const Scale shrink{units_.count, units_.total};
  if (writer_.CanList(shape) && (OnlyReshapes(node) || node.op == "Expand")) {
    // A Squeeze that names no axis would also drop a shard of extent 1.
    if (node.op != "Expand") {
      node.op = "Reshape";
      node.attributes = {{"allowzero", int64_t{1}}};
    }
    Dims target = shape;
    target[cut.axis] = units_.Of(extent);
    node.inputs = {node.inputs[0], writer_.Ints(node.name, target)};
  } else if (node.op == "Reshape") {
    std::vector<Scale> scales(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_number() && shape[axis] != 0) scales[axis] = {0, 1, shape[axis].number()};
    }
    if (extent.is_number()) {
      scales[cut.axis].plus = units_.Of(extent.number());
    } else if (graph.facts(node.inputs[1]).elements.value()[cut.axis] != -1) {
      scales[cut.axis] = shrink;
    }
    node.inputs[1] = Scaled(node.name, node.inputs[1], scales);
  } else if (node.op == "Expand") {
    // The target may be shorter than the shape. Its entry is the extent, or 1, which stays.
    const int64_t length = DimsOf(graph, node.inputs[1]).front().number();
    const int64_t entry = cut.axis - (std::ssize(shape) - length);
    if (entry < 0) return;
    std::vector<Scale> scales(length);
    scales[entry] = extent.is_number() ? Scale{0, 1, units_.Of(extent.number())} : shrink;
    node.inputs[1] = Scaled(node.name, node.inputs[1], scales);
    if (extent.is_number()) return;
    Dims least(length, 0);
    least[entry] = 1;
    node.inputs[1] = writer_.Op(node.name, "Max", {node.inputs[1], writer_.Ints(node.name, least)});
  } else if (node.op == "Split" && node.Int("axis") == cut.axis) {
    Dims sizes;
    for (ValueId id : node.outputs) sizes.push_back(units_.Of(DimsOf(graph, id)[cut.axis]));
    node.attributes.erase("num_outputs");
    node.inputs = {node.inputs[0], writer_.Ints(node.name, sizes)};
  } else if (node.Has("group") && node.Int("group") > 1 && cut.axis == 1) {
    node.attributes["group"] = units_.Of(node.Int("group")).number();
  }
}

ValueId ShardWriter::Scaled(const std::string& stem, ValueId list,
                            const std::vector<Scale>& scales) {
  const auto apply = [&](const char* op, Dim Scale::* member) {
    Dims operand;
    for (const Scale& scale : scales) operand.push_back(scale.*member);
    if (std::ranges::count(operand, Scale().*member) == std::ssize(operand)) return;
    list = writer_.Op(stem, op, {list, writer_.Ints(stem, operand)});
  };
  apply("Mul", &Scale::times);
  apply("Div", &Scale::over);
  apply("Add", &Scale::plus);
  return list;
}

absl::StatusOr<ValueId> ShardWriter::Of(ValueId id, const Sharding& cut) {
  for (auto [known, end] = shards_.equal_range(id); known != end; ++known) {
    if (known->second.first == cut) return known->second.second;
  }
  if (constants_ == kCopy && writer_.graph().IsConstant(id))
    return writer_.CopyShard(id, cut, units_);
  return shards_.emplace(id, std::pair(cut, Sliced(id, cut)))->second.second;
}

ValueId ShardWriter::Sliced(ValueId id, const Sharding& cut) {
  const std::string stem = writer_.graph().values[id].name + suffix_;
  const Dim extent = DimsOf(writer_.graph(), id)[cut.axis];
  const Dim period = cut.period();
  const auto ints = [&](const Dim& value) { return writer_.Ints(stem, {value}); };
  // `value`, under the whole's shape with these extents in place of the axis.
  const auto reshaped = [&](ValueId value, std::vector<ValueId> extents) {
    extents.insert(extents.begin(), writer_.Op(stem, "Shape", {id}, {{"end", int64_t{cut.axis}}}));
    extents.push_back(writer_.Op(stem, "Shape", {id}, {{"start", int64_t{cut.axis + 1}}}));
    const ValueId target = writer_.Op(stem, "Concat", std::move(extents), {{"axis", int64_t{0}}});
    return writer_.Op(stem, "Reshape", {value, target}, {{"allowzero", int64_t{1}}});
  };
  ValueId source = id;
  ValueId repeats = kNoValue;
  int64_t axis = cut.axis;
  if (extent != period) {
    const ValueId length = writer_.Op(stem, "Shape", {id}, {{"start", axis}, {"end", axis + 1}});
    repeats = Scaled(stem, length, {{1, period}});
    source = reshaped(id, {repeats, ints(period)});
    ++axis;
  }
  std::vector<ValueId> slices;
  for (const Run& run : Runs(cut, units_)) {
    slices.push_back(writer_.Op(
        stem, "Slice", {source, ints(run.first), ints(run.first + run.count), ints(axis)}));
  }
  const ValueId joined =
      slices.size() == 1 ? slices[0] : writer_.Op(stem, "Concat", slices, {{"axis", axis}});
  if (repeats == kNoValue) return joined;
  return reshaped(joined, {Scaled(stem, repeats, {{units_.Of(period)}})});
}

void ShardWriter::WriteWholeShape(const Node& node) {
  const auto& [cut, shard] = shards_.find(node.inputs[0])->second;
  const ValueId own = writer_.Op(node.name, node.op, {shard}, node.attributes);
  const Scale grow{units_.total, units_.count};
  if (node.op == "Size") {
    const ValueId size = Scaled(node.name, own, {grow});
    writer_.Op(node.name, "Reshape", {size, writer_.Ints(node.name, {})});
  } else if (cut.axis >= node.Int("start") && cut.axis < node.Int("end")) {
    std::vector<Scale> scales(node.Int("end") - node.Int("start"));
    scales[cut.axis - node.Int("start")] = grow;
    Scaled(node.name, own, scales);
  }
  writer_.Replaces(node.outputs[0]);
}

}  // namespace braid::engine
