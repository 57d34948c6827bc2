#include "engine/onnx/model_export.h"

#include <algorithm>
#include <climits>
#include <set>
#include <stdexcept>
#include <unordered_set>
#include <utility>
#include <variant>

#include "absl/strings/str_split.h"
#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"
#include "engine/core/packed_bits.h"
#include "engine/onnx/newest_forms.h"
#include "engine/ops/communication.h"
#include "engine/ops/infer.h"
#include "onnx/defs/schema.h"
#include "onnx/onnx_pb.h"
#include "onnx/shape_inference/implementation.h"

namespace braid::engine {
namespace {

// The oldest opset whose operators mean what Braid's do. A newer one is used only for what it adds.
struct Versions {
  int opset = 21;
  int ir = 10;
};

constexpr Versions kNewest = {29, 14};

// The first that have the type.
Versions VersionsFor(DType dtype) {
  if (DTypeBits(dtype) == 6) return kNewest;
  if (dtype == kInt2 || dtype == kUInt2) return {25, 13};
  if (dtype == kFloat8E8M0) return {24, 12};
  return dtype == kFloat4E2M1 ? Versions{23, 11} : Versions{};
}

absl::Status Write(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(tensor.dtype());
  for (int64_t extent : tensor.shape()) proto.add_dims(extent);
  BRAID_ASSIGN_OR_RETURN(const auto elements, HoldElements(tensor));
  std::string& raw = *proto.mutable_raw_data();
  if (IsSubByte(tensor.dtype())) {
    raw.resize(PackedBytes(tensor.dtype(), tensor.size()));
    PackSubBytes(tensor.dtype(), std::span(elements.get(), tensor.size()),
                 reinterpret_cast<std::byte*>(raw.data()));
  } else {
    raw.assign(reinterpret_cast<const char*>(elements.get()), tensor.bytes());
  }
  return absl::OkStatus();
}

absl::Status Write(const std::string& name, const Attribute& value, onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  constexpr Proto::AttributeType kTypes[] = {Proto::INT,  Proto::FLOAT,  Proto::STRING,
                                             Proto::INTS, Proto::FLOATS, Proto::TENSOR};
  proto.set_name(name);
  proto.set_type(kTypes[value.index()]);
  if (const auto* number = std::get_if<int64_t>(&value)) proto.set_i(*number);
  if (const auto* number = std::get_if<float>(&value)) proto.set_f(*number);
  if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
    proto.mutable_ints()->Add(list->begin(), list->end());
  }
  if (const auto* list = std::get_if<std::vector<float>>(&value)) {
    proto.mutable_floats()->Add(list->begin(), list->end());
  }
  if (const auto* text = std::get_if<std::string>(&value); text && name == "activations") {
    proto.set_type(Proto::STRINGS);
    for (std::string_view part : absl::StrSplit(*text, ',')) proto.add_strings(std::string(part));
  } else if (text != nullptr) {
    proto.set_s(*text);
  }
  const auto* tensor = std::get_if<Tensor>(&value);
  return tensor != nullptr ? Write(*tensor, *proto.mutable_t()) : absl::OkStatus();
}

void Write(const std::string& name, const Facts& facts, onnx::ValueInfoProto& proto) {
  proto.set_name(name);
  auto& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(facts.dtype);
  if (!facts.shape) return;
  auto& shape = *type.mutable_shape();
  for (const Dim& dim : *facts.shape) {
    auto& written = *shape.add_dim();
    if (dim.is_number()) written.set_dim_value(dim.number());
    if (dim.is_variable() && !dim.HasUnknown()) written.set_dim_param(dim.ToString());
  }
}

// Rewrites what Braid accepts of older opsets, and ONNX no longer does.
void Modernize(Graph& graph) {
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    const auto add = [&](std::string op, std::vector<ValueId> inputs, Attributes attributes = {}) {
      const std::string name = absl::StrCat(node.name, "/", op);
      nodes.push_back(
          {name, std::move(op), std::move(inputs), {graph.AddValue(name)}, std::move(attributes)});
      return nodes.back().outputs[0];
    };
    if (node.custom != nullptr) {
      nodes.push_back(std::move(node));
      continue;
    }
    node.attributes.erase("implicit");
    if (node.op.starts_with("Reduce") && node.Has("axes")) {
      const ValueId axes = graph.AddConstant(node.name + "/axes", IntsTensor(node.Ints("axes")));
      if (!node.HasInput(1)) node.inputs = {node.inputs[0], axes};
      node.attributes.erase("axes");
    }
    if (node.op == "Split" && !node.HasInput(1)) {
      node.attributes["num_outputs"] = std::ssize(node.outputs);
    }
    if (node.op == "Pad" && node.Has("value")) {
      const ValueId value =
          graph.AddConstant(node.name + "/value", ScalarTensor(node.Float("value")));
      node.inputs = {node.inputs[0], node.inputs[1], add("CastLike", {value, node.inputs[0]})};
      node.attributes.erase("value");
    }
    if (node.Has("flatten") && node.Int("flatten") != 0) {
      const ValueId rows = add("Flatten", {node.inputs[0]}, {{"axis", node.Int("axis")}});
      node = {node.name,
              "Reshape",
              {add(node.op, {rows}), add("Shape", {node.inputs[0]})},
              node.outputs,
              {{"allowzero", 1}}};
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

// The oldest opset, from `least` on, that has the node as it is.
absl::StatusOr<int> OpsetFor(const onnx::NodeProto& node, int least) {
  const int latest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  std::string cause = "ONNX has no such operator";
  for (int opset = std::min(least, latest); opset <= latest; ++opset) {
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
    if (schema == nullptr) continue;
    try {
      schema->Verify(node);
      return std::max(opset, least);
    } catch (const std::runtime_error& error) {
      cause = error.what();
    }
  }
  return Unsupported("this cannot be saved: ", cause);
}

// Braid's operators take more types than ONNX's.
absl::Status CheckTypes(onnx::ModelProto& model) {
  const auto outputs = model.graph().output();
  try {
    onnx::shape_inference::InferShapes(
        model, onnx::OpSchemaRegistry::Instance(),
        onnx::ShapeInferenceOptions(/*check_type_val=*/true, /*strict_mode_val=*/1));
  } catch (const std::runtime_error& error) {
    return Unsupported("ONNX does not allow this model: ", error.what());
  }
  model.mutable_graph()->clear_value_info();
  *model.mutable_graph()->mutable_output() = outputs;
  return absl::OkStatus();
}

class Exporter {
 public:
  // `newest` holds the first output of each node that needs the newest opset.
  Exporter(const Graph& graph, std::set<ValueId> newest)
      : graph_(graph), names_(graph.values.size()), newest_(std::move(newest)) {
    if (!newest_.empty()) versions_ = kNewest;
  }

  absl::StatusOr<std::string> Run(const Graph& inferred, std::span<const ValueId> weights) {
    for (const Value& value : inferred.values) {
      const Versions needed = VersionsFor(value.facts.dtype);
      if (needed.opset > versions_.opset) versions_ = needed;
    }
    // These names are the model's interface. Others yield to them.
    for (ValueId id : graph_.inputs) Write(NameOf(id), inferred.facts(id), *out_.add_input());
    for (const auto& [name, id] : graph_.outputs) {
      if (names_[id] != name && !taken_.insert(name).second) {
        return Unsupported("\"", name, "\" names both an input and another value's output");
      }
      if (names_[id].empty() && !graph_.IsConstant(id)) names_[id] = name;
      Write(name, inferred.facts(id), *out_.add_output());
    }
    for (ValueId id : weights) BRAID_RETURN_IF_ERROR(AddInitializer(id, graph_.facts(id).constant));
    for (const Graph::State& state : graph_.states) {
      if (state.next != kNoValue) {
        return Unsupported("state \"", graph_.values[state.value].name,
                           "\" is assigned, which ONNX cannot express");
      }
      BRAID_RETURN_IF_ERROR(AddInitializer(state.value, state.initial));
    }
    for (const Node& node : graph_.nodes) BRAID_RETURN_IF_ERROR(Annotate(node.Label(), Add(node)));
    for (const auto& [name, id] : graph_.outputs) {
      BRAID_RETURN_IF_ERROR(Define(id));
      if (names_[id] == name) continue;
      onnx::NodeProto& copy = *out_.add_node();
      copy.set_op_type("Identity");
      copy.add_input(names_[id]);
      copy.add_output(name);
    }
    return Serialize();
  }

 private:
  static std::string Unique(const std::string& wish, std::unordered_set<std::string>& taken) {
    std::string name = wish;
    while (name.empty() || !taken.insert(name).second) absl::StrAppend(&name, "_", taken.size());
    return name;
  }

  std::string NameOf(ValueId id) {
    if (id == kNoValue) return "";
    if (names_[id].empty()) names_[id] = Unique(graph_.values[id].name, taken_);
    return names_[id];
  }

  absl::Status AddInitializer(ValueId id, const Tensor& tensor) {
    onnx::TensorProto& proto = *out_.add_initializer();
    proto.set_name(NameOf(id));
    return Write(tensor, proto);
  }

  // Writes a constant before its first use.
  absl::Status Define(ValueId id) {
    if (id == kNoValue || !names_[id].empty() || !graph_.IsConstant(id)) return absl::OkStatus();
    onnx::NodeProto& proto = *out_.add_node();
    proto.set_op_type("Constant");
    proto.add_output(NameOf(id));
    return Write("value", graph_.facts(id).constant, *proto.add_attribute());
  }

  absl::Status Add(const Node& node) {
    if (!node.bodies.empty()) return Unsupported("control flow cannot be saved");
    if (node.op == "ai.onnx.preview.FlexAttention" && node.HasInput(3)) {
      return Unsupported("score_mod and prob_mod cannot be saved");
    }
    if (Communicates(node)) return Unsupported("communication cannot be saved");
    if (node.op == "Resize" && node.Has("nearest_mode") &&
        node.String("nearest_mode") == "opset10") {
      return Unsupported("opset 10's rounding cannot be saved");
    }
    for (ValueId id : node.inputs) BRAID_RETURN_IF_ERROR(Define(id));
    onnx::NodeProto& proto = *out_.add_node();
    proto.set_name(Unique(node.name, node_names_));
    for (ValueId id : node.inputs) proto.add_input(NameOf(id));
    for (ValueId id : node.outputs) proto.add_output(NameOf(id));
    for (const auto& [name, value] : node.attributes) {
      BRAID_RETURN_IF_ERROR(Write(name, value, *proto.add_attribute()));
    }
    const size_t dot = node.op.rfind('.');
    proto.set_op_type(node.op.substr(dot + 1));
    if (dot != std::string::npos) {
      proto.set_domain(*domains_.insert(node.op.substr(0, dot)).first);
    } else if (node.custom == nullptr && !newest_.contains(node.outputs[0])) {
      BRAID_ASSIGN_OR_RETURN(versions_.opset, OpsetFor(proto, versions_.opset));
      // The defaults have changed.
      if (node.op == "HammingWindow" && versions_.opset == kNewest.opset) {
        BRAID_RETURN_IF_ERROR(Write("alpha", 25.0F / 46, *proto.add_attribute()));
        BRAID_RETURN_IF_ERROR(Write("beta", 21.0F / 46, *proto.add_attribute()));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Serialize() {
    out_.set_name("graph");
    model_.set_ir_version(versions_.ir);
    model_.set_producer_name("Braid");
    model_.add_opset_import()->set_version(versions_.opset);
    for (const std::string& domain : domains_) {
      onnx::OperatorSetIdProto& entry = *model_.add_opset_import();
      entry.set_domain(domain);
      entry.set_version(1);
    }
    if (versions_.opset < kNewest.opset) BRAID_RETURN_IF_ERROR(CheckTypes(model_));
    if (model_.ByteSizeLong() > INT_MAX) {
      return Unsupported("the model has ", model_.ByteSizeLong(),
                         " bytes, and one ONNX file holds at most 2 GiB");
    }
    return model_.SerializeAsString();
  }

  const Graph& graph_;
  onnx::ModelProto model_;
  onnx::GraphProto& out_ = *model_.mutable_graph();
  std::vector<std::string> names_;  // By value, once it has one.
  const std::set<ValueId> newest_;
  std::unordered_set<std::string> taken_;
  std::unordered_set<std::string> node_names_;
  std::set<std::string> domains_;
  Versions versions_;
};

}  // namespace

absl::StatusOr<std::string> ExportModel(Graph graph, std::span<const ValueId> weights) {
  Graph inferred = graph;
  BRAID_RETURN_IF_ERROR(InferGraph(inferred));
  std::set<ValueId> newest;
  for (const Node& node : graph.nodes) {
    if (NeedsNewestOpset(inferred, node)) newest.insert(node.outputs[0]);
  }
  Modernize(graph);
  return Exporter(graph, std::move(newest)).Run(inferred, weights);
}

}  // namespace braid::engine
