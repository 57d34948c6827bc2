#include "engine/lower/concat_windows.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

// The verifier may follow each run of bytes in each access to a window. This bounds its time.
constexpr int64_t kMaxRuns = int64_t{1} << 20;
// With shorter runs, streams that fill two windows would fight over every cache line.
constexpr int64_t kMinRunBytes = 64;

// By value, the readers of it and of its views.
std::vector<int64_t> CountReaders(const Graph& graph) {
  std::vector<int64_t> readers(graph.values.size());
  for (ValueId id : graph.Results()) ++readers[id];
  for (const Node& node : std::views::reverse(graph.nodes)) {
    for (ValueId id : node.inputs) {
      if (id != kNoValue) ++readers[id];
    }
    if (SchemaOf(node).kind != Schema::kView) continue;
    for (ValueId id : node.outputs) {
      if (id != kNoValue) readers[node.inputs[0]] += readers[id];
    }
  }
  return readers;
}

// The runs of bytes that make up a window along `axis`.
int64_t RunCount(const Shape& shape, const Shape& order, int64_t axis) {
  int64_t count = 1;
  for (size_t i = 0; order[i] != axis; ++i) count *= shape[order[i]];
  return count;
}

}  // namespace

ConcatWindows::ConcatWindows(const Graph& graph, ProgramBuilder& builder,
                             std::span<const ValueId> apart)
    : graph_(graph), builder_(builder), apart_(apart.begin(), apart.end()), runs_left_(kMaxRuns) {
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (node.op == "Concat" && std::ranges::count(apart, node.outputs[0]) == 0) {
      concats_.push_back(&node);
    }
  }
  if (concats_.empty()) return;
  FindPositions();
  const std::vector<int64_t> readers = CountReaders(graph);
  for (const Node* node : concats_) {
    Whole& whole = wholes_.at(positions_.at(node->outputs[0]).whole);
    whole.members.push_back(node->outputs[0]);
    for (ValueId part : node->inputs) {
      whole.accesses += 1 + readers[part];
      whole.members.push_back(part);
    }
  }
  for (const auto& [part, position] : positions_) {
    if (position.whole != part && ConcreteShape(graph, part).size() == 1) flat_parts_[part] = part;
  }
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const auto flat = flat_parts_.find(node.outputs[0]);
    if (flat == flat_parts_.end() || !OnlyReshapes(node)) continue;
    flat_parts_.try_emplace(node.inputs[0], ValueId{flat->second});
  }
  for (const auto& [source, part] : flat_parts_) {
    wholes_.at(positions_.at(part).whole).members.push_back(source);
  }
}

void ConcatWindows::FindPositions() {
  positions_.clear();
  for (const Node* node : concats_) {
    const int64_t axis = node->Int("axis");
    const auto [own, is_new] = positions_.try_emplace(node->outputs[0]);
    if (is_new || wholes_.at(own->second.whole).axis != axis) {
      own->second = {node->outputs[0], 0};
      wholes_[node->outputs[0]].axis = axis;
    }
    Position next = own->second;
    for (ValueId part : node->inputs) {
      if (std::ranges::count(apart_, part) == 0) positions_.try_emplace(part, next);
      // An empty part may lack the axis.
      const Shape shape = ConcreteShape(graph_, part);
      if (ElementCount(shape) > 0) next.start += shape[axis];
    }
  }
}

void ConcatWindows::Revise(std::vector<char>& stale) {
  std::vector<Whole*> moved;
  for (auto& [id, whole] : wholes_) {
    if (std::ranges::any_of(whole.members, [&](ValueId member) { return stale[member] != 0; })) {
      moved.push_back(&whole);
    }
  }
  if (moved.empty()) return;
  FindPositions();
  for (Whole* whole : moved) {
    if (!whole->buffer) continue;
    whole->buffer.reset();
    runs_left_ += whole->runs;
    for (ValueId member : whole->members) stale[member] = 1;
  }
}

std::optional<BufferView> ConcatWindows::PlaceFlat(ValueId id, const TensorDesc& desc) {
  const auto flat = flat_parts_.find(id);
  if (flat == flat_parts_.end() || !desc.IsRowMajor() || desc.size() == 0) return std::nullopt;
  BufferView window = Place(flat->second, {0});
  window.desc = desc;
  return window;
}

int64_t ConcatWindows::RunsToVerify(ValueId whole, const Shape& order) const {
  const int64_t count = RunCount(ConcreteShape(graph_, whole), order, wholes_.at(whole).axis);
  return std::min(count - 1, kMaxRuns) * wholes_.at(whole).accesses;
}

std::optional<Shape> ConcatWindows::StridesFor(ValueId id, const Shape& order) const {
  const auto position = positions_.find(id);
  if (position == positions_.end()) return std::nullopt;
  const ValueId whole_id = position->second.whole;
  const Whole& whole = wholes_.at(whole_id);
  if (whole.buffer ? whole.order != order : RunsToVerify(whole_id, order) > runs_left_) {
    return std::nullopt;
  }
  const DType dtype = graph_.facts(id).dtype;
  const Shape shape = ConcreteShape(graph_, id);
  const int64_t bytes = ElementCount(shape) * DTypeSize(dtype);
  const int64_t runs = RunCount(shape, order, whole.axis);
  if (bytes == 0 || (runs > 1 && bytes / runs < kMinRunBytes)) return std::nullopt;
  return TensorDesc::Dense(dtype, ConcreteShape(graph_, whole_id), order).strides;
}

BufferView ConcatWindows::Place(ValueId id, const Shape& order) {
  const ValueId whole_id = positions_.at(id).whole;
  if (Whole& whole = wholes_.at(whole_id); !whole.buffer) {
    const auto& [name, facts] = graph_.values[whole_id];
    whole.runs = RunsToVerify(whole_id, order);
    runs_left_ -= whole.runs;
    whole.order = order;
    whole.first = id;
    const TensorDesc desc = TensorDesc::Dense(facts.dtype, ConcreteShape(graph_, whole_id), order);
    BufferView& buffer = whole.buffer.emplace(builder_.AddBuffer(name, desc));
    const int64_t runs = RunCount(desc.shape, order, whole.axis);
    buffer.footprint = Use{buffer.storage, 0, desc.bytes() / runs, runs, desc.bytes() / runs};
  } else if (id == whole.first) {
    // Its stage is being repeated, and must add the same storage again.
    const BufferView again = builder_.AddBuffer(graph_.values[whole_id].name, whole.buffer->desc);
    if (again.storage != whole.buffer->storage) builder_.Diverge();
  }
  return Find(id).value();
}

std::optional<BufferView> ConcatWindows::Find(ValueId id) const {
  const auto position = positions_.find(id);
  if (position == positions_.end()) return std::nullopt;
  const auto& [whole_id, start] = position->second;
  const Whole& whole = wholes_.at(whole_id);
  if (!whole.buffer) return std::nullopt;
  return whole.buffer->Window(whole.axis, start, ConcreteShape(graph_, id)[whole.axis]);
}

}  // namespace braid::engine
