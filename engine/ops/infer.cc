#include "engine/ops/infer.h"

#include <algorithm>
#include <new>
#include <ranges>
#include <string>
#include <unordered_map>

#include "absl/strings/str_join.h"
#include "engine/core/host_tensor.h"
#include "engine/core/list_type.h"
#include "engine/core/nearest.h"
#include "engine/graph/name_hints.h"
#include "engine/graph/prefetch_operands.h"
#include "engine/graph/print.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/lists.h"
#include "engine/ops/random.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

// Each pass can narrow inputs, which can teach the next one more. Real graphs need two.
constexpr int kMaxPasses = 4;

absl::Status CheckArity(const Schema& schema, const Node& node) {
  const int inputs = static_cast<int>(node.inputs.size());
  if (inputs < schema.min_inputs) {
    return Invalid("has ", inputs, " inputs, but needs at least ", schema.min_inputs);
  }
  if (inputs > schema.max_inputs) {
    return Invalid("has ", inputs, " inputs, but takes at most ", schema.max_inputs);
  }
  const bool variadic = schema.max_inputs == Schema::kAnyNumber && schema.kind != Schema::kControl;
  const int required = variadic ? inputs : schema.min_inputs;
  for (int i = 0; i < required; ++i) {
    if (!node.HasInput(i)) return Invalid("input ", i, " is required");
  }
  if (!node.HasOutput(0)) return Invalid("has no first output");
  for (int i = schema.max_outputs; i < std::ssize(node.outputs); ++i) {
    if (node.HasOutput(i)) return Unsupported("output ", i, " is not supported");
  }
  return absl::OkStatus();
}

absl::Status SettleDefaults(const Schema& schema, Node& node) {
  static constexpr std::string_view kTypeNames[] = {
      "an integer", "a float", "a string", "a list of integers", "a list of floats", "a tensor"};
  for (const auto& [name, value] : node.attributes) {
    const auto spec = std::ranges::find(schema.attributes, name, &AttributeSpec::name);
    if (spec == schema.attributes.end()) return Invalid("has no attribute \"", name, "\"");
    if (spec->value.index() != value.index()) {
      return Invalid("attribute \"", name, "\" must be ", kTypeNames[spec->value.index()], ", not ",
                     kTypeNames[value.index()]);
    }
    if (spec->is_switch && node.Int(name) != 0 && node.Int(name) != 1) {
      return Invalid("attribute \"", name, "\" must be 0 or 1, not ", node.Int(name));
    }
  }
  for (const AttributeSpec& spec : schema.attributes) {
    if (spec.presence == AttributeSpec::kOptional || node.Has(spec.name)) continue;
    if (spec.presence == AttributeSpec::kRequired) {
      return Invalid("attribute \"", spec.name, "\" is required");
    }
    node.attributes.emplace(spec.name, spec.value);
  }
  return absl::OkStatus();
}

absl::Status CheckShape(const Facts& facts) {
  if (!facts.shape || IsList(facts.dtype)) return absl::OkStatus();
  Shape known;
  for (const Dim& dim : *facts.shape) known.push_back(dim.is_number() ? dim.number() : 1);
  return CheckedBytes(facts.dtype, known).status();
}

// Kernels see a storage type as bytes, which is right only for those that copy elements.
bool TakesStorageTypes(const Schema& schema, const Node& node) {
  static constexpr std::string_view kOthers[] = {"Cast",
                                                 "CastLike",
                                                 "CenterCropPad",
                                                 "ConstantOfShape",
                                                 "DepthToSpace",
                                                 "DequantizeLinear",
                                                 "QuantizeLinear",
                                                 "SpaceToDepth",
                                                 "TensorScatter",
                                                 "Tile",
                                                 "com.microsoft.DequantizeLinear",
                                                 "com.microsoft.GatherBlockQuantized",
                                                 "com.microsoft.QuantizeLinear"};
  if (node.op == "Pad" && node.Has("value")) return false;
  if (node.op.starts_with("Scatter")) return node.String("reduction") == "none";
  if (schema.kind == Schema::kCommunication) return !node.Has("reduction");
  return schema.kind == Schema::kView || schema.kind == Schema::kShapeOnly ||
         schema.kind == Schema::kControl || schema.Is(Schema::kMoves) || node.custom != nullptr ||
         std::ranges::count(kOthers, node.op) > 0;
}

absl::Status CheckStorageTypes(const Graph& graph, const Schema& schema, const Node& node,
                               const std::vector<ValueId>& ids) {
  for (ValueId id : ids) {
    if (id == kNoValue || !IsForStorage(ElementTypeIn(graph.facts(id).dtype))) continue;
    if (TakesStorageTypes(schema, node)) break;
    return Unsupported("\"", graph.values[id].name, "\" is ", DTypeName(graph.facts(id).dtype),
                       ", a storage type, which this operator does not take: use Cast, "
                       "QuantizeLinear or DequantizeLinear");
  }
  return absl::OkStatus();
}

absl::Status InferOutputs(Graph& graph, Node& node, Constraints& constraints) {
  const Schema& schema = SchemaOf(node);
  BRAID_RETURN_IF_ERROR(CheckArity(schema, node));
  BRAID_RETURN_IF_ERROR(SettleDefaults(schema, node));
  InferContext context(graph, node, constraints);
  if (schema.kind != Schema::kControl && node.op != "Identity") {
    for (int i = 0; i < context.input_count(); ++i)
      BRAID_RETURN_IF_ERROR(RequireTensor(context, i));
  }
  BRAID_RETURN_IF_ERROR(CheckStorageTypes(graph, schema, node, node.inputs));
  BRAID_RETURN_IF_ERROR(schema.infer(context));
  BRAID_RETURN_IF_ERROR(CheckStorageTypes(graph, schema, node, node.outputs));
  for (ValueId id : node.outputs) {
    if (id == kNoValue) continue;
    BRAID_RETURN_IF_ERROR(CheckShape(graph.facts(id)));
    MaterializeElements(graph.values[id].facts);
  }
  return absl::OkStatus();
}

absl::Status CheckStates(const Graph& graph, Constraints& constraints) {
  for (const Graph::State& state : graph.states) {
    if (state.next == kNoValue) continue;
    const Facts& held = graph.facts(state.value);
    const Facts& next = graph.facts(state.next);
    if (held.dtype != next.dtype ||
        (next.shape && !constraints.UnifyShapes(held.shape.value(), *next.shape))) {
      return Invalid("state \"", graph.values[state.value].name, "\" is ", FactsToString(held),
                     ", but is assigned ", FactsToString(next));
    }
  }
  return absl::OkStatus();
}

absl::Status InferInPasses(Graph& graph, Rigor rigor,
                           const std::function<absl::Status(const Node&)>& after_node) {
  for (ValueId id : graph.inputs) {
    if (absl::Status status = CheckShape(graph.facts(id)); !status.ok()) {
      return Annotate(absl::StrCat("input \"", graph.values[id].name, "\""), status);
    }
  }
  for (int pass = 1;; ++pass) {
    Constraints constraints(rigor);
    BRAID_RETURN_IF_ERROR(InferNodes(graph, constraints, after_node));
    BRAID_RETURN_IF_ERROR(CheckStates(graph, constraints));
    if (constraints.empty()) return absl::OkStatus();
    bool narrowed = false;
    for (ValueId id : graph.inputs) narrowed |= constraints.Apply(graph.values[id].facts);
    if (narrowed && pass < kMaxPasses) continue;
    for (Value& value : graph.values) constraints.Apply(value.facts);
    return absl::OkStatus();
  }
}

}  // namespace

void MaterializeElements(Facts& facts) {
  if (!facts.elements) return;
  const std::optional<Shape> shape = facts.shape ? ToNumbers(*facts.shape) : std::nullopt;
  if (!shape || ElementCount(*shape) != std::ssize(*facts.elements) ||
      std::ssize(*facts.elements) > kMaxFollowedElements) {
    facts.elements.reset();
    return;
  }
  const std::optional<Shape> numbers = ToNumbers(*facts.elements);
  if (!numbers) return;
  const absl::StatusOr<Tensor> tensor = AllocateTensor(facts.dtype, *shape);
  if (!tensor.ok()) throw std::bad_alloc();
  for (size_t i = 0; i < numbers->size(); ++i) {
    const int64_t number = (*numbers)[i];
    if (facts.dtype == kInt64) tensor->values<int64_t>()[i] = number;
    if (facts.dtype == kInt32) tensor->values<int32_t>()[i] = static_cast<int32_t>(number);
    if (facts.dtype == kBool) tensor->values<bool>()[i] = number != 0;
  }
  facts = Facts::Of(*tensor);
}

absl::Status InferNode(Graph& graph, Node& node, Constraints& constraints) {
  absl::Status status = InferOutputs(graph, node, constraints);
  return status.ok() ? status : Annotate(node.Label(), status);
}

absl::Status CheckStates(const Graph& graph) {
  Constraints constraints;
  return CheckStates(graph, constraints);
}

absl::Status InferNodes(Graph& graph, Constraints& constraints,
                        const std::function<absl::Status(const Node&)>& after_node) {
  for (Node& node : graph.nodes) {
    PrefetchOperands(graph, node);
    BRAID_RETURN_IF_ERROR(InferNode(graph, node, constraints));
    if (after_node) BRAID_RETURN_IF_ERROR(after_node(node));
  }
  return absl::OkStatus();
}

absl::Status InferGraph(Graph& graph, const std::function<absl::Status(const Node&)>& after_node) {
  return InferInPasses(graph, Rigor::kWhatMustRun, after_node);
}

absl::Status InferGraphStrictly(Graph& graph) {
  BRAID_RETURN_IF_ERROR(InferInPasses(graph, Rigor::kEveryBody, nullptr));
  for (const auto& [name, id] : graph.outputs) {
    if (!IsList(graph.facts(id).dtype)) continue;
    return Unsupported("output \"", name, "\" is ", TypeText(graph.facts(id).dtype),
                       ", but a model's outputs must be tensors: end the model with SequenceAt, "
                       "ConcatFromSequence or OptionalGetElement");
  }
  return absl::OkStatus();
}

absl::Status NoSuchInput(const Graph& graph, std::string_view name) {
  for (ValueId id : graph.defaulted_inputs) {
    if (graph.values[id].name != name) continue;
    return Invalid("input \"", name,
                   "\" has a default and is taken as a constant: to supply it, list it in "
                   "SessionOptions::overrides");
  }
  const auto quote = [&](std::string* out, ValueId id) {
    absl::StrAppend(out, "\"", graph.values[id].name, "\"");
  };
  std::vector<ValueId> inputs = graph.inputs;
  std::erase_if(inputs, [&](ValueId id) { return graph.values[id].name == kDrawCounter; });
  const auto names =
      inputs | std::views::transform([&](ValueId id) { return graph.values[id].name; });
  return Invalid("the graph has no input \"", name, "\": its inputs are [",
                 absl::StrJoin(inputs, ", ", quote), "]", DidYouMean(name, names));
}

absl::Status BindInputShapes(Graph& graph, const ShapeMap& shapes) {
  if (!NameHints(graph).HoldFor(shapes)) DropNameHints(graph);
  Constraints constraints;
  std::unordered_map<std::string, std::string_view> bound_by;
  size_t bound = 0;
  for (ValueId id : graph.inputs) {
    Value& input = graph.values[id];
    const auto entry = shapes.find(input.name);
    if (entry == shapes.end()) continue;
    ++bound;
    const std::vector<int64_t>& given = entry->second;
    const auto label = [&] { return absl::StrCat("input \"", input.name, "\""); };
    if (auto bytes = CheckedBytes(input.facts.dtype, given); !bytes.ok()) {
      return Annotate(label(), bytes.status());
    }
    const Dims declared = input.facts.shape.value_or(ToDims(given));
    const auto mismatch = [&](const auto&... detail) {
      return Invalid(label(), " has shape ", ShapeToString(given), ", but must be ",
                     DimsToString(declared), detail...);
    };
    if (declared.size() != given.size()) return mismatch();
    for (size_t axis = 0; axis < given.size(); ++axis) {
      const Dim& dim = declared[axis];
      if (dim.is_number() && dim != given[axis]) return mismatch();
      if (!dim.is_variable()) continue;
      const std::string_view source =
          bound_by.try_emplace(dim.ToString(), input.name).first->second;
      if (const Dim earlier = constraints.Resolve(dim);
          earlier.is_number() && earlier != given[axis]) {
        return mismatch(", and input \"", source, "\" has ", dim.ToString(), " = ",
                        earlier.number());
      }
      constraints.Unify(dim, given[axis]);
    }
    input.facts.shape = ToDims(given);
  }
  for (auto entry = shapes.begin(); bound < shapes.size() && entry != shapes.end(); ++entry) {
    if (std::ranges::count(graph.ignored_inputs, entry->first) > 0) continue;
    const auto named = [&](ValueId id) { return graph.values[id].name == entry->first; };
    if (std::ranges::none_of(graph.inputs, named)) return NoSuchInput(graph, entry->first);
  }
  for (ValueId id : graph.inputs) constraints.Apply(graph.values[id].facts);
  return absl::OkStatus();
}

}  // namespace braid::engine
