#include "engine/onnx/model_import.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "engine/core/dtype.h"
#include "engine/core/host_tensor.h"
#include "engine/core/list_type.h"
#include "engine/graph/bodies.h"
#include "engine/onnx/functions.h"
#include "engine/onnx/limits.h"
#include "engine/onnx/opsets.h"
#include "engine/onnx/tensor_import.h"
#include "engine/onnx/wire.h"
#include "engine/ops/registry.h"
#include "onnx/onnx_pb.h"

namespace braid::engine::importer {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::ModelProto;
using onnx::NodeProto;
using onnx::TypeProto;

constexpr std::string_view kConstant = "Constant";
constexpr std::string_view kFlexAttention = "ai.onnx.preview.FlexAttention";

struct ParsedModel {
  ModelProto model;                            // Without its graph.
  GraphProto graph;                            // Without its initializers.
  std::vector<std::string_view> initializers;  // Still serialized.
};

// Returns whether the bytes hold a whole model. The opsets are written after the graph, so a file
// that is cut between two fields still lacks one or the other.
bool Parse(std::string_view bytes, ParsedModel& parsed) {
  std::vector<std::string_view> graphs;
  if (!MergeExcept(bytes, ModelProto::kGraphFieldNumber, parsed.model, graphs)) return false;
  for (std::string_view graph : graphs) {
    if (!MergeExcept(graph, GraphProto::kInitializerFieldNumber, parsed.graph,
                     parsed.initializers)) {
      return false;
    }
  }
  return !graphs.empty() && !parsed.model.opset_import().empty();
}

bool IsDefaultDomain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

absl::StatusOr<int> DefaultOpset(const ModelProto& model) {
  for (const auto& opset : model.opset_import()) {
    if (!IsDefaultDomain(opset.domain())) continue;
    if (opset.version() < 1) return Invalid(opset.version(), " is not an opset version");
    if (opset.version() > kLatestOpset) {
      return Unsupported("opset ", opset.version(),
                         " is not supported: export the model with opset ", kLatestOpset,
                         " or lower");
    }
    return static_cast<int>(opset.version());
  }
  return Invalid("the model names no opset for ONNX's own operators: it is truncated or damaged");
}

// A node with only its name and operator.
Node NameNode(const NodeProto& proto) {
  Node node{.name = proto.name(), .op = proto.op_type()};
  if (!IsDefaultDomain(proto.domain())) node.op = absl::StrCat(proto.domain(), ".", node.op);
  for (const std::string& output : proto.output()) {
    if (node.name.empty()) node.name = output;
  }
  return node;
}

// kMaxNesting bounds the recursion.
void NameUnknownNodes(const GraphProto& graph, const CustomOperators& operators,
                      std::vector<Node>& nodes) {
  for (const NodeProto& proto : graph.node()) {
    Node node = NameNode(proto);
    node.custom = operators.Find(node.op);
    if (node.op != kConstant && !CheckSupported({&node, 1}).ok()) nodes.push_back(std::move(node));
    for (const AttributeProto& attribute : proto.attribute()) {
      if (attribute.has_g()) NameUnknownNodes(attribute.g(), operators, nodes);
      for (const GraphProto& body : attribute.graphs()) NameUnknownNodes(body, operators, nodes);
    }
  }
}

// The attributes that hold an operator's bodies, in the order of Node::bodies.
std::vector<std::string_view> BodyAttributes(std::string_view op) {
  if (op == "If") return {"then_branch", "else_branch"};
  if (op == "Loop" || op == "Scan" || op == "SequenceMap") return {"body"};
  if (op == kFlexAttention) return {"score_mod", "prob_mod"};
  return {};
}

absl::Status CheckIsTensor(const TypeProto& type) {
  if (type.has_tensor_type()) return absl::OkStatus();
  if (type.has_sequence_type()) return Unsupported("sequences are supported only inside a model");
  if (type.has_map_type()) return Unsupported("maps are not supported");
  if (type.has_sparse_tensor_type()) return Unsupported("sparse tensors are not supported");
  return Invalid("the type is missing");
}

// Of a tensor or a sequence of them.
absl::StatusOr<DType> ImportValueType(const TypeProto& type) {
  const TypeProto& tensor = type.has_sequence_type() ? type.sequence_type().elem_type() : type;
  if (!tensor.has_tensor_type())
    return Unsupported("only tensors and their sequences are supported");
  BRAID_ASSIGN_OR_RETURN(const DType dtype, ImportDType(tensor.tensor_type().elem_type()));
  return type.has_sequence_type() ? SequenceOf(dtype) : dtype;
}

absl::Status CheckIsDense(const GraphProto& graph) {
  if (graph.sparse_initializer().empty()) return absl::OkStatus();
  return Unsupported("initializer \"", graph.sparse_initializer(0).values().name(),
                     "\": sparse tensors are not supported");
}

// What exporters write for an extent that has no name.
bool IsPlaceholder(std::string_view symbol) {
  return symbol.empty() || symbol == "?" || symbol == "-1";
}

absl::StatusOr<Tensor> ConstantValue(const Attributes& attributes) {
  if (attributes.size() != 1) return Invalid("needs one attribute, not ", attributes.size());
  const auto& [name, value] = *attributes.begin();
  if (const auto* tensor = std::get_if<Tensor>(&value); tensor && name == "value") return *tensor;
  if (const auto* real = std::get_if<float>(&value); real && name == "value_float") {
    return ScalarTensor(*real);
  }
  if (const auto* integer = std::get_if<int64_t>(&value); integer && name == "value_int") {
    return FromPublic(Tensor::FromValues<int64_t>({}, {*integer}));
  }
  if (const auto* reals = std::get_if<std::vector<float>>(&value);
      reals && name == "value_floats") {
    return FromPublic(Tensor::FromValues({std::ssize(*reals)}, *reals));
  }
  if (const auto* ints = std::get_if<std::vector<int64_t>>(&value); ints && name == "value_ints") {
    return IntsTensor(*ints);
  }
  if (name.starts_with("value_string")) return Unsupported("strings are not supported yet");
  return Invalid("attribute \"", name, "\" is unknown or has the wrong type");
}

class GraphImporter {
 public:
  GraphImporter(Source& source, const CustomOperators& operators)
      : source_(source), operators_(operators) {}

  absl::StatusOr<Graph> Import(ParsedModel& parsed) && {
    GraphProto& proto = parsed.graph;
    BRAID_RETURN_IF_ERROR(CheckIsDense(proto));
    if (proto.output().empty()) return Invalid("the graph has no outputs");
    const size_t values = parsed.initializers.size() + proto.input_size() + proto.node_size();
    graph_.nodes.reserve(proto.node_size());
    graph_.values.reserve(values);
    ids_.reserve(values);
    for (std::string_view serialized : parsed.initializers) {
      BRAID_ASSIGN_OR_RETURN(const NamedTensor named, ImportInitializer(serialized, source_));
      BRAID_RETURN_IF_ERROR(Annotate(absl::StrCat("initializer \"", named.name, "\""),
                                     AddConstant(named.name, named.tensor)));
    }
    for (const onnx::ValueInfoProto& input : proto.input()) {
      BRAID_RETURN_IF_ERROR(
          Annotate(absl::StrCat("input \"", input.name(), "\""), AddInput(input)));
    }
    for (NodeProto& node : *proto.mutable_node()) {
      BRAID_RETURN_IF_ERROR(AddNode(node, graph_.nodes));
      // Some exporters keep weights in Constant nodes. Clear() would keep their memory.
      NodeProto().Swap(&node);
    }
    for (const onnx::ValueInfoProto& output : proto.output()) {
      if (output.name().empty()) return Invalid("an output of the graph has no name");
      graph_.outputs.push_back({output.name(), Find(output.name())});
    }
    graph_.names_are_hints = true;
    return std::move(graph_);
  }

 private:
  // A name may be read before it is defined, since nodes need not be sorted.
  ValueId Find(const std::string& name) {
    if (name.empty()) return kNoValue;
    for (const Scope& scope : std::views::reverse(scopes_)) {
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
    }
    const auto [entry, added] = ids_.try_emplace(name, kNoValue);
    if (added) entry->second = graph_.AddValue(name);
    return entry->second;
  }

  absl::Status AddConstant(const std::string& name, const Tensor& tensor) {
    const ValueId id = Find(name);
    if (id == kNoValue) return Invalid("the name is missing");
    if (graph_.IsConstant(id) || inputs_.contains(id)) {
      return Invalid("\"", name, "\" is already defined");
    }
    graph_.values[id].facts = Facts::Of(tensor);
    return absl::OkStatus();
  }

  absl::Status AddInput(const onnx::ValueInfoProto& input) {
    const ValueId id = Find(input.name());
    if (id == kNoValue) return Invalid("the name is missing");
    if (!inputs_.insert(id).second) return Invalid("it is listed twice");
    if (graph_.IsConstant(id)) {
      graph_.defaulted_inputs.push_back(id);
      return absl::OkStatus();
    }
    if (!input.type().has_optional_type()) return AddTensorInput(id, input.type());
    return AddOptionalInput(id, input.type().optional_type().elem_type());
  }

  // A run always gives the tensor. An input with a default says whether the model sees it.
  absl::Status AddOptionalInput(ValueId id, const TypeProto& type) {
    const std::string name = graph_.values[id].name;
    graph_.values[id].name += "/optional";
    const ValueId tensor = graph_.AddValue(name);
    BRAID_RETURN_IF_ERROR(AddTensorInput(tensor, type));
    BRAID_ASSIGN_OR_RETURN(const Tensor yes, FromPublic(Tensor::FromValues<bool>({}, {true})));
    const ValueId has_value = graph_.AddConstant(name + ".has_value", yes);
    graph_.defaulted_inputs.push_back(has_value);
    std::vector<Draft> branches;
    for (const ValueId item : {tensor, kNoValue}) {
      const ValueId made = graph_.AddValue(name + (item == tensor ? "/given" : "/none"));
      const Attributes attributes = {{"type", int64_t{graph_.facts(tensor).dtype}}};
      branches.push_back(
          {.nodes = {Node{name, "Optional", {item}, {made}, attributes}}, .outputs = {made}});
    }
    Node& choice = graph_.nodes.emplace_back(Node{name, "If", {has_value}, {id}});
    return AttachBodies(graph_, std::move(branches), choice);
  }

  absl::Status AddTensorInput(ValueId id, const TypeProto& declared) {
    graph_.inputs.push_back(id);
    BRAID_RETURN_IF_ERROR(CheckIsTensor(declared));
    const TypeProto::Tensor& type = declared.tensor_type();
    Facts& facts = graph_.values[id].facts;
    BRAID_ASSIGN_OR_RETURN(facts.dtype, ImportDType(type.elem_type()));
    if (!type.has_shape()) return absl::OkStatus();
    if (type.shape().dim_size() > kMaxRank) {
      return Invalid("rank ", type.shape().dim_size(), " is above the limit of ", kMaxRank);
    }
    facts.shape.emplace();
    for (const auto& dim : type.shape().dim()) facts.shape->push_back(ImportDim(dim));
    return absl::OkStatus();
  }

  Dim ImportDim(const onnx::TensorShapeProto::Dimension& dim) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) return dim.dim_value();
    // Every value with this dimension would print its name.
    constexpr size_t kLongestName = 256;
    const std::string& name = dim.dim_param();
    if (!IsPlaceholder(name) && name.size() <= kLongestName) return Dim::Symbol(name);
    return Dim::Unknown(unknowns_++);
  }

  absl::Status AddNode(const NodeProto& proto, std::vector<Node>& nodes) {
    const absl::Status status = ImportNode(proto, nodes);
    return status.ok() ? status : Annotate(NameNode(proto).Label(), status);
  }

  absl::Status ImportNode(const NodeProto& proto, std::vector<Node>& nodes) {
    Node node = NameNode(proto);
    node.custom = operators_.Find(node.op);
    const std::vector<std::string_view> bodies = BodyAttributes(node.op);
    for (const AttributeProto& attribute : proto.attribute()) {
      if (std::ranges::count(bodies, attribute.name()) > 0) continue;
      absl::StatusOr<Attribute> value = ImportAttribute(attribute);
      if (node.Has(attribute.name())) value = Invalid("it is given twice");
      if (!value.ok()) {
        return Annotate(absl::StrCat("attribute \"", attribute.name(), "\""), value.status());
      }
      node.attributes.emplace(attribute.name(), *std::move(value));
    }
    if (node.op == kConstant) {
      if (proto.input_size() != 0 || proto.output_size() != 1) {
        return Invalid("needs no inputs and one output");
      }
      BRAID_ASSIGN_OR_RETURN(const Tensor tensor, ConstantValue(node.attributes));
      return AddConstant(proto.output(0), tensor);
    }
    for (const std::string& name : proto.input()) node.inputs.push_back(Find(name));
    for (const std::string& name : proto.output()) node.outputs.push_back(Find(name));
    if (node.op == kFlexAttention) return AddFlexAttention(proto, std::move(node), nodes);
    if (!bodies.empty()) BRAID_RETURN_IF_ERROR(AddBodies(proto, bodies, node));
    nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  absl::Status AddBodies(const NodeProto& proto, std::span<const std::string_view> attributes,
                         Node& node) {
    const bool loops = node.op == "Loop";
    if (loops && node.inputs.size() < 2) node.inputs.resize(2, kNoValue);
    for (ValueId& id : node.outputs) {
      if (id == kNoValue)
        id = graph_.AddValue(absl::StrCat(node.name, ":", &id - node.outputs.data()));
    }
    std::vector<Draft> drafts;
    for (std::string_view name : attributes) {
      const auto found = std::ranges::find(proto.attribute(), name, &AttributeProto::name);
      if (found == proto.attribute().end() || !found->has_g()) {
        return Invalid("attribute \"", name, "\" is required, and must be a graph");
      }
      scopes_.emplace_back();
      BRAID_RETURN_IF_ERROR(Annotate(name, ImportBody(found->g(), loops, drafts.emplace_back())));
      scopes_.pop_back();
    }
    return AttachBodies(graph_, std::move(drafts), node);
  }

  // A modifier sees all the scores or weights at once, so its nodes join the enclosing graph.
  absl::Status AddFlexAttention(const NodeProto& proto, Node node, std::vector<Node>& nodes) {
    if (node.inputs.size() != 3 || node.outputs.size() != 1) {
      return Invalid("needs three inputs and one output");
    }
    const auto value = [&](std::string_view role) {
      return graph_.AddValue(absl::StrCat(node.name, "/", role));
    };
    const auto modify = [&](std::string_view name, ValueId x) -> absl::StatusOr<ValueId> {
      const auto found = std::ranges::find(proto.attribute(), name, &AttributeProto::name);
      if (found == proto.attribute().end()) return x;
      Draft draft;
      scopes_.emplace_back();
      BRAID_RETURN_IF_ERROR(Annotate(name, ImportBody(found->g(), /*loops=*/false, draft)));
      scopes_.pop_back();
      if (draft.inputs.size() != 1 || draft.outputs.size() != 1) {
        return Invalid(name, " must be a graph with one input and one output");
      }
      nodes.push_back({node.name, "Identity", {x}, draft.inputs});
      nodes.insert(nodes.end(), draft.nodes.begin(), draft.nodes.end());
      return draft.outputs[0];
    };
    if (proto.attribute_size() > std::ssize(node.attributes)) {
      nodes.push_back(node);
      nodes.back().outputs = {value("unmodified"), value("scores")};
      BRAID_ASSIGN_OR_RETURN(const ValueId scores, modify("score_mod", nodes.back().outputs[1]));
      nodes.push_back({node.name, "Softmax", {scores}, {value("weights")}, {{"axis", -1}}});
      BRAID_ASSIGN_OR_RETURN(const ValueId weights, modify("prob_mod", nodes.back().outputs[0]));
      node.inputs.push_back(weights);
    }
    nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  // The types and shapes that a body declares give way to those of the values that it gets.
  absl::Status ImportBody(const GraphProto& proto, bool loops, Draft& draft) {
    BRAID_RETURN_IF_ERROR(CheckIsDense(proto));
    const auto define = [&](const std::string& name) {
      if (!name.empty() && !scopes_.back().contains(name))
        scopes_.back()[name] = graph_.AddValue(name);
      return Find(name);
    };
    for (const onnx::TensorProto& initializer : proto.initializer()) {
      define(initializer.name());
      const absl::StatusOr<Tensor> tensor = ImportTensor(initializer, source_);
      BRAID_RETURN_IF_ERROR(
          Annotate(absl::StrCat("initializer \"", initializer.name(), "\""),
                   tensor.ok() ? AddConstant(initializer.name(), *tensor) : tensor.status()));
    }
    for (const onnx::ValueInfoProto& input : proto.input()) {
      ValueId id = define(input.name());
      if (id == kNoValue) return Invalid("an input has no name");
      if (graph_.IsConstant(id)) continue;
      if (!inputs_.insert(id).second)
        return Invalid("input \"", input.name(), "\" is listed twice");
      // Some models declare a loop's index and condition as lists of one.
      if (loops && draft.inputs.size() < 2 && input.type().tensor_type().shape().dim_size() == 1) {
        const std::string name = absl::StrCat(input.name(), "/list");
        const ValueId shape = graph_.AddConstant(name + "/shape", IntsTensor(Shape{1}));
        const ValueId list = std::exchange(id, graph_.AddValue(input.name() + "/scalar"));
        draft.nodes.push_back({name, "Reshape", {id, shape}, {list}});
      }
      draft.inputs.push_back(id);
    }
    for (const NodeProto& node : proto.node()) std::ranges::for_each(node.output(), define);
    for (const NodeProto& node : proto.node()) BRAID_RETURN_IF_ERROR(AddNode(node, draft.nodes));
    for (const onnx::ValueInfoProto& output : proto.output()) {
      draft.outputs.push_back(Find(output.name()));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Attribute> ImportAttribute(const AttributeProto& proto) {
    switch (proto.type()) {
      case AttributeProto::INT:
        return Attribute(proto.i());
      case AttributeProto::FLOAT:
        return Attribute(proto.f());
      case AttributeProto::STRING:
        return Attribute(proto.s());
      case AttributeProto::STRINGS:  // Only the names of a recurrent layer's activations.
        return Attribute(absl::StrJoin(proto.strings(), ","));
      case AttributeProto::INTS:
        return Attribute(std::vector<int64_t>(proto.ints().begin(), proto.ints().end()));
      case AttributeProto::FLOATS:
        return Attribute(std::vector<float>(proto.floats().begin(), proto.floats().end()));
      case AttributeProto::TENSOR: {
        BRAID_ASSIGN_OR_RETURN(Tensor tensor, ImportTensor(proto.t(), source_));
        return Attribute(std::move(tensor));
      }
      case AttributeProto::TYPE_PROTO: {  // Only that of an empty Optional.
        BRAID_ASSIGN_OR_RETURN(const DType type, ImportValueType(proto.tp()));
        return Attribute(int64_t{type});
      }
      case AttributeProto::UNDEFINED:
        return Invalid("the type is missing");
      default:
        return Unsupported("type ",
                           absl::AsciiStrToLower(AttributeProto::AttributeType_Name(proto.type())),
                           " is not supported");
    }
  }

  using Scope = std::unordered_map<std::string, ValueId>;

  Source& source_;
  const CustomOperators& operators_;
  Graph graph_;  // Its values include those of all bodies.
  Scope ids_;
  std::vector<Scope> scopes_;  // Of the bodies in progress, the innermost last.
  std::unordered_set<ValueId> inputs_;
  int64_t unknowns_ = 0;
};

}  // namespace

absl::StatusOr<ImportedModel> ImportModel(Source& source, const CustomOperators& operators) {
  BRAID_RETURN_IF_ERROR(CheckBeforeParsing(source.bytes));
  ParsedModel parsed;
  if (!Parse(source.bytes, parsed)) return source.NotA("an ONNX model");

  BRAID_RETURN_IF_ERROR(InlineFunctions(parsed.model, std::ssize(source.bytes), parsed.graph));

  // Before the rest, so that no lesser fault hides the list of what is missing.
  std::vector<Node> unknown;
  NameUnknownNodes(parsed.graph, operators, unknown);
  BRAID_RETURN_IF_ERROR(CheckSupported(unknown));

  BRAID_ASSIGN_OR_RETURN(const int opset, DefaultOpset(parsed.model));
  BRAID_ASSIGN_OR_RETURN(Graph graph, GraphImporter(source, operators).Import(parsed));
  BRAID_RETURN_IF_ERROR(UpgradeToLatestOpset(opset, graph));
  // The initializers are the first values.
  std::vector<ValueId> weights;
  for (ValueId id = 0; id < std::ssize(parsed.initializers); ++id) {
    if (IsFloat(graph.facts(id).dtype)) weights.push_back(id);
  }
  return ImportedModel{std::move(graph), std::move(weights)};
}

}  // namespace braid::engine::importer
