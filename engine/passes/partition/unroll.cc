#include "engine/passes/partition/unroll.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/core/list_type.h"
#include "engine/graph/bodies.h"
#include "engine/ops/infer.h"
#include "engine/passes/partition/segments.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

// In a larger body, starting a segment costs little beside its steps.
constexpr size_t kMostUnrolledNodes = 32;
// A larger slice is not worth the copy that joins it to its neighbours.
constexpr int64_t kMostStackedElements = 1 << 14;

bool SuitsUnrolling(const Graph& body, int carried) {
  const ValueId condition = body.outputs[0].value;
  const Tensor& truth = body.facts(condition).constant;
  const bool goes_on = condition == body.inputs[1] ||
                       (truth.size() == 1 && truth.has_value() && ReadInts(truth)[0] != 0);
  // Between float16 iterations, rounding would be dropped within a block and not between two.
  const auto is_plain = [](const Value& value) {
    return !IsList(value.facts.dtype) && value.facts.dtype != kFloat16 && value.facts.shape;
  };
  if (!goes_on || body.nodes.size() > kMostUnrolledNodes ||
      !std::ranges::all_of(body.Results(), [&](ValueId id) { return is_plain(body.values[id]); }) ||
      !std::ranges::all_of(body.inputs, [&](ValueId id) { return is_plain(body.values[id]); })) {
    return false;
  }
  const std::vector<Piece> pieces = CutIntoPieces(body, /*closed=*/false);
  if (pieces.size() != 1 || pieces[0].on_host) return false;
  const std::vector<bool> sources = FindShapeSources(body);
  for (int i = 0; i < 2 + carried; ++i) {
    if (sources[body.inputs[i]]) return false;
    if (i >= 2 && body.facts(body.inputs[i]).shape != body.facts(body.outputs[i - 1].value).shape)
      return false;
  }
  return std::ranges::all_of(std::span(body.outputs).subspan(1 + carried), [&](const auto& slice) {
    const Dim size = Product(body.facts(slice.value).shape.value());
    return !size.is_number() || size.number() <= kMostStackedElements;
  });
}

}  // namespace

std::optional<Graph> UnrollBody(const Node& loop, int count) {
  const Graph& body = *loop.bodies[0];
  const int carried = OwnInputs(loop) - 2;
  if (!SuitsUnrolling(body, carried)) return std::nullopt;
  Graph block = body;
  block.nodes.clear();
  const auto append = [&](std::string op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    const ValueId result = block.AddValue(absl::StrCat(loop.name, "/", block.values.size()));
    block.nodes.push_back(
        {loop.name, std::move(op), std::move(inputs), {result}, std::move(attributes)});
    return result;
  };
  const auto number = [&](int64_t value, const std::vector<int64_t>& shape) {
    return block.AddConstant(loop.name, Tensor::FromValues<int64_t>(shape, {value}).value());
  };
  const ValueId first_axis = number(0, {1});
  // By value of the body, its counterpart in the current iteration.
  std::vector<ValueId> current(body.values.size());
  std::iota(current.begin(), current.end(), 0);
  std::vector<std::vector<ValueId>> results(body.outputs.size());
  for (int iteration = 0; iteration < count; ++iteration) {
    if (iteration > 0) {
      current[body.inputs[0]] = append("Add", {body.inputs[0], number(iteration, {})});
      for (int i = 0; i < carried; ++i) current[body.inputs[2 + i]] = results[1 + i].back();
    }
    for (Node node : body.nodes) {
      for (ValueId& id : node.inputs) id = id != kNoValue ? current[id] : id;
      for (ValueId& id : node.outputs) {
        if (id != kNoValue) id = current[id] = block.AddValue(body.values[id].name, body.facts(id));
      }
      block.nodes.push_back(std::move(node));
    }
    for (int i = 0; i < std::ssize(results); ++i) {
      const ValueId result = current[body.outputs[i].value];
      results[i].push_back(i > carried ? append("Unsqueeze", {result, first_axis}) : result);
    }
  }
  for (int i = 0; i < std::ssize(results); ++i) {
    block.outputs[i].value =
        i > carried ? append("Concat", results[i], {{"axis", 0}}) : results[i].back();
  }
  RemoveDead(block);
  DetachInputs(block);
  return InferGraph(block).ok() ? std::optional(std::move(block)) : std::nullopt;
}

}  // namespace braid::engine
