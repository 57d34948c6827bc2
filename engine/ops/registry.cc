#include "engine/ops/registry.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_join.h"
#include "engine/ops/communication.h"
#include "engine/ops/custom.h"
#include "engine/ops/families.h"
#include "engine/ops/listing.h"

namespace braid::engine {

namespace {

const std::unordered_map<std::string_view, Schema>& AllSchemas() {
  static const absl::NoDestructor<std::unordered_map<std::string_view, Schema>> schemas([] {
    std::unordered_map<std::string_view, Schema> all;
    for (auto family : {ArrangingSchemas,
                        AttentionSchemas,
                        CommunicationSchemas,
                        ControlSchemas,
                        MicrosoftAttentionSchemas,
                        MicrosoftDecoderSchemas,
                        MicrosoftFusedSchemas,
                        MicrosoftNBitsSchemas,
                        MicrosoftQuantizedSchemas,
                        EinsumSchemas,
                        ElementwiseSchemas,
                        ExperimentalSchemas,
                        FusedPointwiseSchemas,
                        GenerationSchemas,
                        GradientSchemas,
                        IndexingSchemas,
                        ListSchemas,
                        LossSchemas,
                        MatMulSchemas,
                        MicrosoftSchemas,
                        NormalizationSchemas,
                        PackingSchemas,
                        QuantizationSchemas,
                        RandomSchemas,
                        RecurrentSchemas,
                        ReshapingSchemas,
                        SamplingSchemas,
                        SearchingSchemas,
                        SelectionSchemas,
                        SeparableConvSchemas,
                        SignalSchemas,
                        UnfoldingSchemas,
                        WindowSchemas,
                        EmbeddingBagSchemas,
                        QuantizedProductSchemas,
                        QuantizedTableSchemas}) {
      for (const Schema& schema : family()) all[schema.op] = schema;
    }
    return all;
  }());
  return *schemas;
}

using NodesByOp = std::map<std::string_view, std::vector<const Node*>>;

void FindUnsupported(std::span<const Node> nodes, NodesByOp& missing) {
  for (const Node& node : nodes) {
    const Schema* schema = node.custom != nullptr ? &node.custom->schema : FindSchema(node.op);
    if (schema == nullptr || schema->kind == Schema::kFused || schema->Is(Schema::kInternal) ||
        node.op == kElsewhereOp) {
      missing[node.op].push_back(&node);
    }
    for (const auto& body : node.bodies) FindUnsupported(body->nodes, missing);
  }
}

// What one of ONNX's operators works on in place of plain tensors, or nothing.
std::string_view ForeignOperands(std::string_view op) {
  static constexpr std::pair<std::string_view, std::string_view> kOperands[] = {
      {"ImageDecoder", "encoded images"}, {"RegexFullMatch", "strings"},
      {"StringConcat", "strings"},        {"StringNormalizer", "strings"},
      {"StringSplit", "strings"},
  };
  if (op.starts_with("ai.onnx.ml.")) return "the operators of ai.onnx.ml";
  for (const auto& [name, operands] : kOperands) {
    if (name == op) return operands;
  }
  return {};
}

}  // namespace

const Schema& SchemaOf(const Node& node) {
  return node.custom != nullptr ? node.custom->schema : *FindSchema(node.op);
}

const Schema* FindSchema(std::string_view op) {
  const auto found = AllSchemas().find(op);
  return found != AllSchemas().end() ? &found->second : nullptr;
}

std::vector<std::string_view> ListOperators() {
  std::vector<std::string_view> ops;
  for (const auto& [op, schema] : AllSchemas()) ops.push_back(op);
  std::ranges::sort(ops);
  return ops;
}

bool IsElementwise(std::string_view op) {
  const Schema* schema = FindSchema(op);
  return schema != nullptr && schema->Is(Schema::kElementwise);
}

void AddTraits(std::vector<Schema>& family, uint32_t traits,
               std::initializer_list<std::string_view> ops) {
  for (Schema& schema : family) {
    if (std::ranges::count(ops, schema.op) > 0) schema.traits |= traits;
  }
}

absl::Status CheckSupported(std::span<const Node> nodes) {
  NodesByOp missing;
  FindUnsupported(nodes, missing);
  if (missing.empty()) return absl::OkStatus();
  const auto describe = [](std::string* out, const auto& entry) {
    const auto& [op, users] = entry;
    absl::StrAppend(out, op, " (node \"", users[0]->name, "\"");
    if (users.size() > 1) absl::StrAppend(out, " and ", users.size() - 1, " more");
    *out += ")";
  };
  for (const auto& [op, users] : missing) {
    if (!op.starts_with("com.microsoft.nchwc.") && !op.starts_with("com.ms.internal.nhwc."))
      continue;
    return Unsupported(users[0]->Label(),
                       ": ONNX Runtime has laid this model out for one machine: use the original, "
                       "or save it again with graph_optimization_level ORT_ENABLE_EXTENDED");
  }
  std::set<std::string_view> foreign;
  for (const auto& [op, users] : missing) foreign.insert(ForeignOperands(op));
  foreign.erase("");
  return Unsupported("unsupported operator", missing.size() > 1 ? "s: " : ": ",
                     absl::StrJoin(missing, ", ", describe), foreign.empty() ? "" : ": ",
                     absl::StrJoin(foreign, " and "),
                     foreign.empty() ? "" : " are not supported yet");
}

bool HasTrait(const Node& node, uint32_t any) { return SchemaOf(node).Is(any); }

bool OnlyReshapes(const Node& node) { return SchemaOf(node).view == FindSchema("Reshape")->view; }

int OperandIndex(const Node& node, std::string_view name) {
  const std::vector<std::string_view>& names = SchemaOf(node).operands;
  const auto found = std::ranges::find(names, name);
  return found != names.end() ? static_cast<int>(found - names.begin()) : -1;
}

ValueId OperandOf(const Node& node, std::string_view name) {
  const int index = OperandIndex(node, name);
  return index >= 0 && node.HasInput(index) ? node.inputs[index] : kNoValue;
}

Shape ConcreteShape(const Graph& graph, ValueId id) {
  return ToNumbers(graph.facts(id).shape.value()).value();
}

}  // namespace braid::engine
