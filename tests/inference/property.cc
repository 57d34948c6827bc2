#include "tests/inference/property.h"

#include <map>
#include <random>
#include <string>

#include "braid/onnx.h"
#include "braid/session.h"
#include "engine/api/access.h"
#include "engine/core/host_tensor.h"
#include "engine/core/list_type.h"
#include "engine/graph/print.h"
#include "engine/ops/infer.h"

namespace braid::test {
namespace {

using engine::Dim;
using engine::Facts;
using engine::FromPublic;
using engine::Invalid;
using engine::ValueId;

constexpr int kTrials = 24;

// An expression, and the number that it stood for in the run.
struct Claim {
  Dim said;
  int64_t seen = 0;
  ValueId value = engine::kNoValue;
};

// Equal extents sometimes share a symbol. A small input is sometimes a constant, since a shape
// that is an input would otherwise leave inference nothing to say.
Facts Hide(const Tensor& input, std::mt19937_64& random, int64_t& variables) {
  if (input.size() <= 16 && random() % 2 == 0) return Facts::Of(input);
  Facts facts{input.dtype()};
  if (random() % 10 == 0) return facts;
  facts.shape.emplace();
  for (int64_t extent : input.shape()) {
    const int64_t id = variables++;
    const Dim choices[] = {extent, extent, Dim::Unknown(id), Dim::Symbol(absl::StrCat("d", id)),
                           Dim::Symbol(absl::StrCat("is_", extent))};
    facts.shape->push_back(choices[random() % std::size(choices)]);
  }
  return facts;
}

}  // namespace

absl::StatusOr<Truth> Observe(const engine::Graph& source, const TensorMap& inputs) {
  engine::Graph typed = source;
  BRAID_RETURN_IF_ERROR(engine::InferGraph(typed));
  engine::Graph all = source;
  all.outputs.clear();
  for (const engine::Node& node : source.nodes) {
    for (ValueId id : node.outputs) {
      // Only a tensor can be an output.
      if (id == engine::kNoValue || engine::IsList(typed.facts(id).dtype)) continue;
      all.outputs.push_back({absl::StrCat("value ", id), id});
    }
  }
  Truth truth(source.values.size());
  for (ValueId id : source.inputs) truth[id] = inputs[source.values[id].name];
  if (all.outputs.empty()) return truth;
  BRAID_ASSIGN_OR_RETURN(const Graph graph, engine::Access::MakeGraph(all));
  BRAID_ASSIGN_OR_RETURN(Session session,
                         FromPublic(Session::Create(graph, {.devices = "cpu", .threads = 1})));
  BRAID_ASSIGN_OR_RETURN(const TensorMap outputs, FromPublic(session.Run(inputs)));
  for (const auto& [name, id] : all.outputs) truth[id] = outputs[name];
  return truth;
}

absl::StatusOr<int64_t> Agrees(const engine::Graph& inferred, const Truth& truth) {
  const auto mismatch = [&](ValueId id, const auto&... detail) {
    return Invalid("\"", inferred.values[id].name, "\" is inferred as ",
                   engine::FactsToString(inferred.facts(id)), ", but is ",
                   DTypeName(truth[id].dtype()), engine::ShapeToString(truth[id].shape()),
                   detail...);
  };
  std::vector<Claim> claims;
  for (ValueId id = 0; id < std::ssize(truth); ++id) {
    if (!truth[id].has_value()) continue;
    const Facts& facts = inferred.facts(id);
    const auto claim = [&](const std::optional<engine::Dims>& said, std::span<const int64_t> seen) {
      if (!said || said->size() != seen.size()) return !said;
      for (size_t i = 0; i < seen.size(); ++i) claims.push_back({(*said)[i], seen[i], id});
      return true;
    };
    if (facts.dtype != truth[id].dtype() || !claim(facts.shape, truth[id].shape()) ||
        (facts.elements && !claim(facts.elements, engine::ReadInts(truth[id])))) {
      return mismatch(id);
    }
  }
  std::map<std::string, int64_t> numbers;
  for (const Claim& claim : claims) {
    if (claim.said.is_variable()) numbers.try_emplace(claim.said.ToString(), claim.seen);
  }
  int64_t evaluated = 0;
  for (const Claim& claim : claims) {
    const Dim result = claim.said.Substitute([&](const Dim& variable) {
      const auto found = numbers.find(variable.ToString());
      return found != numbers.end() ? Dim(found->second) : variable;
    });
    if (!result.is_number()) continue;
    if (result.number() != claim.seen) {
      return mismatch(claim.value, ": ", claim.said.ToString(), " is ", result.number(), ", not ",
                      claim.seen);
    }
    if (!claim.said.is_number() && !claim.said.is_variable()) ++evaluated;
  }
  return evaluated;
}

absl::StatusOr<int64_t> CheckInference(const Graph& graph, const TensorMap& inputs, uint64_t seed) {
  const engine::Graph& source = engine::Access::Source(graph);
  BRAID_ASSIGN_OR_RETURN(const Truth truth, Observe(source, inputs));
  std::mt19937_64 random(seed);
  int64_t evaluated = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    engine::Graph hidden = source;
    std::string told = absl::StrCat("with seed ", seed);
    int64_t variables = 0;
    for (ValueId id : hidden.inputs) {
      engine::Value& input = hidden.values[id];
      input.facts = Hide(truth[id], random, variables);
      absl::StrAppend(&told, ", ", input.name, hidden.IsConstant(id) ? " a constant " : " ",
                      engine::FactsToString(input.facts));
    }
    BRAID_RETURN_IF_ERROR(engine::Annotate(told, engine::InferGraph(hidden)));
    const absl::StatusOr<int64_t> count = Agrees(hidden, truth);
    if (!count.ok()) return engine::Annotate(told, count.status());
    evaluated += *count;
  }
  return evaluated;
}

absl::StatusOr<int64_t> CheckInference(const std::filesystem::path& folder) {
  BRAID_ASSIGN_OR_RETURN(const Graph graph, FromPublic(LoadOnnx(folder / "model.onnx")));
  uint64_t seed = 0;
  for (unsigned char letter : folder.filename().string()) seed = 31 * seed + letter;
  int64_t evaluated = 0;
  for (int set = 0;; ++set) {
    const std::filesystem::path data = folder / absl::StrCat("test_data_set_", set);
    if (!exists(data)) {
      if (set == 0) return Invalid("there is no data set");
      return evaluated;
    }
    TensorMap inputs;
    for (const ValueInfo& input : graph.inputs()) {
      const std::filesystem::path file = data / absl::StrCat("input_", inputs.size(), ".pb");
      BRAID_ASSIGN_OR_RETURN(const Tensor tensor, FromPublic(LoadOnnxTensor(file)));
      inputs.Set(input.name, tensor);
    }
    BRAID_ASSIGN_OR_RETURN(const int64_t count, CheckInference(graph, inputs, seed + set));
    evaluated += count;
  }
}

}  // namespace braid::test
