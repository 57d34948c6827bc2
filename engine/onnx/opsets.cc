#include "engine/onnx/opsets.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/graph/bodies.h"
#include "engine/ops/infer.h"

namespace braid::engine::importer {
namespace {

// An attribute that became an input. An operator of "Reduce" stands for that whole family.
struct Move {
  std::string_view op;
  int since;  // The first opset with the input.
  std::string_view attribute;
  size_t input;
  enum { kInts, kFloat, kInt, kFloats } type = kInts;
};

constexpr Move kMoves[] = {
    {"Reshape", 5, "shape", 1},
    {"Upsample", 9, "scales", 1, Move::kFloats},
    {"TopK", 10, "k", 1, Move::kInt},
    {"Slice", 10, "starts", 1},
    {"Slice", 10, "ends", 2},
    {"Slice", 10, "axes", 3},
    {"Pad", 11, "pads", 1},
    {"Clip", 11, "min", 1, Move::kFloat},
    {"Clip", 11, "max", 2, Move::kFloat},
    {"Dropout", 12, "ratio", 1, Move::kFloat},
    {"Split", 13, "split", 1},
    {"Squeeze", 13, "axes", 1},
    {"Unsqueeze", 13, "axes", 1},
    {"ReduceSum", 13, "axes", 1},
    {"Reduce", 18, "axes", 1},
};

// The operators that, before opset 7, broadcast their second operand only when asked to.
constexpr std::string_view kOptInBroadcasts[] = {"Add", "Sub", "Mul",   "Div",  "Pow",    "And",
                                                 "Or",  "Xor", "Equal", "Less", "Greater"};

std::string_view Family(std::string_view op) {
  return op.starts_with("Reduce") && op != "ReduceSum" ? "Reduce" : op;
}

// Removes an attribute and returns its value.
template <class T>
absl::StatusOr<std::optional<T>> Take(Node& node, std::string_view attribute) {
  const auto found = node.attributes.find(attribute);
  if (found == node.attributes.end()) return std::optional<T>();
  T* value = std::get_if<T>(&found->second);
  if (value == nullptr) return Invalid("attribute \"", attribute, "\" has the wrong type");
  std::optional<T> result = std::move(*value);
  node.attributes.erase(found);
  return result;
}

// In opset 8 every operand of a Scan had a batch axis first. That is a Scan over a Scan.
absl::Status ScanEachOfBatch(Node& node) {
  if (OwnInputs(node) < 2) return Invalid("has nothing to scan");
  if (node.HasInput(0)) return Unsupported("sequence_lens, of opset 8, is not supported");
  node.inputs.erase(node.inputs.begin());
  Node inner = node;
  BRAID_ASSIGN_OR_RETURN(const auto directions, Take<std::vector<int64_t>>(inner, "directions"));
  if (directions) inner.attributes["scan_input_directions"] = *directions;
  Graph body;
  for (ValueId& id : inner.inputs) {
    id = body.AddValue(absl::StrCat(node.name, "/input_", body.inputs.size()));
    body.inputs.push_back(id);
  }
  for (ValueId& id : inner.outputs) {
    id = body.AddValue(absl::StrCat(node.name, "/output_", body.outputs.size()));
    body.outputs.push_back({body.values[id].name, id});
  }
  body.nodes.push_back(std::move(inner));
  node.bodies = {std::make_shared<Graph>(std::move(body))};
  node.attributes = {{"num_scan_inputs", int64_t{OwnInputs(node)}}};
  return absl::OkStatus();
}

// The first Upsample took only images, and had an attribute for each of their axes.
absl::Status ListScales(Node& node) {
  BRAID_ASSIGN_OR_RETURN(const auto height, Take<float>(node, "height_scale"));
  BRAID_ASSIGN_OR_RETURN(const auto width, Take<float>(node, "width_scale"));
  if (!height || !width) return Invalid("height_scale and width_scale are required");
  node.attributes["scales"] = std::vector<float>{1, 1, *height, *width};
  BRAID_ASSIGN_OR_RETURN(const auto mode, Take<std::string>(node, "mode"));
  if (mode) node.attributes["mode"] = *mode == "bilinear" ? "linear" : *mode;
  return absl::OkStatus();
}

class Upgrader {
 public:
  Upgrader(int opset, Graph& graph, bool is_body)
      : opset_(opset), graph_(graph), is_body_(is_body), read_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (ValueId id : node.inputs) {
        if (id != kNoValue) read_[id] = true;
      }
    }
    for (const Graph::Output& output : graph.outputs) read_[output.value] = true;
  }

  absl::Status Run() {
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      if (const absl::Status status = Upgrade(index); !status.ok()) {
        return Annotate(graph_.nodes[index].Label(), status);
      }
    }
    graph_.nodes.insert(graph_.nodes.end(), added_.begin(), added_.end());
    added_.clear();
    if (clips_.empty() && aligned_.empty()) return absl::OkStatus();
    if (is_body_ && !aligned_.empty()) {
      return Unsupported(graph_.nodes[aligned_[0].first].Label(),
                         ": in a body, broadcasting at an axis needs opset 7 or higher");
    }

    if (!is_body_) BRAID_RETURN_IF_ERROR(InferOperands());
    for (const auto& [index, bounds] : clips_) CastBounds(graph_.nodes[index], bounds);
    for (const auto& [index, axis] : aligned_) {
      Node& node = graph_.nodes[index];
      BRAID_RETURN_IF_ERROR(Annotate(node.Label(), AlignOperand(node, axis)));
    }
    // Sorting keeps this order where it can, so each new node lands no later than it must.
    graph_.nodes.insert(graph_.nodes.begin(), added_.begin(), added_.end());
    return absl::OkStatus();
  }

 private:
  absl::Status Upgrade(size_t index) {
    Node& node = graph_.nodes[index];
    for (std::shared_ptr<const Graph>& body : node.bodies) {
      Graph upgraded = *body;
      BRAID_RETURN_IF_ERROR(Upgrader(opset_, upgraded, /*is_body=*/true).Run());
      BRAID_RETURN_IF_ERROR(SortNodes(upgraded));
      body = std::make_shared<Graph>(std::move(upgraded));
    }
    if (opset_ < 9 && node.op == "Scan") return ScanEachOfBatch(node);
    if (node.custom != nullptr) return absl::OkStatus();
    if (opset_ < 7 && node.op == "Upsample") BRAID_RETURN_IF_ERROR(ListScales(node));
    const size_t given_inputs = node.inputs.size();
    for (const Move& move : kMoves) {
      if (opset_ >= move.since || Family(node.op) != move.op) continue;
      BRAID_RETURN_IF_ERROR(MoveToInput(node, move));
    }
    if (opset_ < 4 && node.op == "Concat") node.attributes.try_emplace("axis", int64_t{1});
    if (opset_ < 6) node.attributes.erase("consumed_inputs");
    if (opset_ < 7) BRAID_RETURN_IF_ERROR(DropSwitches(index));
    if (opset_ < 9 && node.op == "BatchNormalization") {
      BRAID_ASSIGN_OR_RETURN(const auto spatial, Take<int64_t>(node, "spatial"));
      // Before opset 7 it changed only how training gathers statistics.
      if (spatial == 0 && opset_ >= 7) NormalizeEachActivation(node);
    }
    if (opset_ < 9 && node.op == "MeanVarianceNormalization") {
      BRAID_RETURN_IF_ERROR(ListNormalizedAxes(node));
    }
    if (opset_ < 10 && node.op == "Dropout" && node.HasInput(0) && node.HasOutput(1) &&
        node.outputs[1] < std::ssize(read_) && read_[node.outputs[1]]) {
      PassOutputThrough(node, 1, "CastLike", node.inputs[0]);  // The mask was not yet bool.
    }
    if (opset_ < 11 && node.op == "Clip" && given_inputs == 1 && node.inputs.size() > 1) {
      clips_.emplace_back(index, std::vector(node.inputs.begin() + 1, node.inputs.end()));
      node.inputs.resize(1);
    }
    if (opset_ < 11 && node.op == "Resize" && given_inputs == 2) {
      node.inputs.insert(node.inputs.begin() + 1, kNoValue);
      node.attributes["coordinate_transformation_mode"] = "asymmetric";
      node.attributes["nearest_mode"] = "opset10";
    }
    if (opset_ < 16 && node.op == "RoiAlign") {
      node.attributes.try_emplace("coordinate_transformation_mode", "output_half_pixel");
    }
    if (opset_ < 13 && (node.op == "Softmax" || node.op == "LogSoftmax" || node.op == "Hardmax")) {
      node.attributes.try_emplace("axis", int64_t{1});
      node.attributes["flatten"] = int64_t{1};
    }
    if (opset_ < 20 && node.op == "DFT") node.attributes.try_emplace("axis", int64_t{1});
    if (opset_ < 21 && node.op == "GroupNormalization") node.attributes["per_group"] = int64_t{1};
    // A node without either coefficient keeps those of opset 17, which no float attribute holds.
    if (opset_ >= 29 && node.op == "HammingWindow") node.attributes.try_emplace("alpha", 0.54F);
    if (node.op == "RNN" || node.op == "GRU" || node.op == "LSTM" ||
        node.op == "com.microsoft.DynamicQuantizeLSTM") {
      if (opset_ < 7) node.attributes.erase("output_sequence");
      // ONNX lets these alone omit their first output.
      if (!node.outputs.empty() && !node.HasOutput(0)) {
        node.outputs[0] = graph_.AddValue(NewName(node, "Y"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status MoveToInput(Node& node, const Move& move) {
    Tensor tensor;
    if (move.type == Move::kFloat) {
      BRAID_ASSIGN_OR_RETURN(const auto value, Take<float>(node, move.attribute));
      if (value) tensor = ScalarTensor(*value);
    } else if (move.type == Move::kInt) {
      BRAID_ASSIGN_OR_RETURN(const auto value, Take<int64_t>(node, move.attribute));
      if (value) tensor = IntsTensor({&*value, 1});
    } else if (move.type == Move::kFloats) {
      BRAID_ASSIGN_OR_RETURN(const auto values, Take<std::vector<float>>(node, move.attribute));
      if (values) {
        BRAID_ASSIGN_OR_RETURN(tensor,
                               FromPublic(Tensor::FromValues({std::ssize(*values)}, *values)));
      }
    } else {
      BRAID_ASSIGN_OR_RETURN(const auto values, Take<std::vector<int64_t>>(node, move.attribute));
      // Where the list is optional, an empty one has always meant the same as none.
      const bool required = node.op == "Reshape" || node.op == "Slice" || node.op == "Unsqueeze";
      if (values && (required || !values->empty())) tensor = IntsTensor(*values);
    }
    if (!tensor.has_value()) return absl::OkStatus();
    if (node.HasInput(move.input)) {
      return Invalid("\"", move.attribute, "\" is given both as an attribute and as an input");
    }
    node.inputs.resize(std::max(node.inputs.size(), move.input + 1), kNoValue);
    node.inputs[move.input] = graph_.AddConstant(NewName(node, move.attribute), tensor);
    return absl::OkStatus();
  }

  // Opset 7 removed the attributes that turned on broadcasting and inference mode.
  absl::Status DropSwitches(size_t index) {
    Node& node = graph_.nodes[index];
    if (node.op == "BatchNormalization" || node.op == "Dropout") {
      BRAID_ASSIGN_OR_RETURN(const auto is_test, Take<int64_t>(node, "is_test"));
      if (is_test == 0) return Unsupported("training mode is not supported");
    }
    if (node.op == "Gemm") node.attributes.erase("broadcast");
    if (node.op == "PRelu" && node.HasInput(0) && node.HasInput(1)) aligned_.emplace_back(index, 1);
    if (std::ranges::count(kOptInBroadcasts, node.op) == 0) return absl::OkStatus();
    BRAID_ASSIGN_OR_RETURN(const auto broadcast, Take<int64_t>(node, "broadcast"));
    BRAID_ASSIGN_OR_RETURN(const auto axis, Take<int64_t>(node, "axis"));
    // Without an axis the shapes align at their ends, as they do now.
    if (broadcast.value_or(0) != 0 && axis && node.HasInput(0) && node.HasInput(1)) {
      aligned_.emplace_back(index, *axis);
    }
    return absl::OkStatus();
  }

  // While it was experimental, the operator took images and had switches in place of axes.
  absl::Status ListNormalizedAxes(Node& node) {
    BRAID_ASSIGN_OR_RETURN(const auto across, Take<int64_t>(node, "across_channels"));
    BRAID_ASSIGN_OR_RETURN(const auto divides, Take<int64_t>(node, "normalize_variance"));
    node.attributes.try_emplace("axes", across.value_or(0) != 0 ? std::vector<int64_t>{0, 1, 2, 3}
                                                                : std::vector<int64_t>{0, 2, 3});
    if (divides != 0 || !node.HasInput(0)) return absl::OkStatus();
    node.op = "Sub";
    node.inputs.push_back(
        AddNode(node, "ReduceMean", {node.inputs[0]}, std::exchange(node.attributes, {})));
    return absl::OkStatus();
  }

  // With spatial=0 each element of a sample has parameters of its own, as a channel does.
  void NormalizeEachActivation(Node& node) {
    if (!node.HasInput(0) || !node.HasOutput(0)) return;
    PassOutputThrough(node, 0, "Reshape", AddNode(node, "Shape", {node.inputs[0]}, {}));
    added_.back().attributes["allowzero"] = int64_t{1};
    node.inputs[0] = AddNode(node, "Flatten", {node.inputs[0]}, {});
    const ValueId list = graph_.AddConstant(NewName(node, "shape"), IntsTensor(Shape{-1}));
    for (ValueId& id : std::span(node.inputs).subspan(1)) {
      if (id != kNoValue) id = AddNode(node, "Reshape", {id, list}, {});
    }
  }

  // Puts `op` between a node and the readers of one of its outputs.
  void PassOutputThrough(Node& node, int output, const std::string& op, ValueId operand) {
    const ValueId raw = graph_.AddValue(NewName(node, "raw"));
    added_.push_back({NewName(node, op), op, {raw, operand}, {node.outputs[output]}});
    node.outputs[output] = raw;
  }

  // Two upgrades depend on their operands' types or ranks. Those are inferred on a copy of the
  // graph, where each unfinished node has a stand-in with the same result type and shape.
  absl::Status InferOperands() {
    inferred_ = graph_;
    for (const auto& [index, axis] : aligned_) {
      inferred_.nodes[index].inputs[1] = inferred_.nodes[index].inputs[0];
    }
    BRAID_RETURN_IF_ERROR(SortNodes(inferred_));
    return InferGraphStrictly(inferred_);
  }

  // As attributes the bounds were always float32; as inputs they have the operand's type.
  void CastBounds(Node& clip, std::span<const ValueId> bounds) {
    for (ValueId bound : bounds) {
      if (bound != kNoValue && is_body_) {
        bound = AddNode(clip, "CastLike", {bound, clip.inputs[0]}, {});
      } else if (bound != kNoValue && inferred_.facts(clip.inputs[0]).dtype != kFloat32) {
        bound = AddNode(clip, "Cast", {bound},
                        {{"to", int64_t{inferred_.facts(clip.inputs[0]).dtype}}});
      }
      clip.inputs.push_back(bound);
    }
  }

  // Gives the second operand trailing axes of extent 1, so that its first lines up with `axis`.
  absl::Status AlignOperand(Node& node, int64_t axis) {
    const Facts& a = inferred_.facts(node.inputs[0]);
    const Facts& b = inferred_.facts(node.inputs[1]);
    if (!a.shape || !b.shape) {
      return Unsupported(
          "broadcasting at an axis needs operands of known rank: give the inputs shapes, or "
          "export the model with opset 7 or higher");
    }
    const int64_t rank = std::ssize(*a.shape);
    // Only a list of slopes belongs to the channels.
    if (node.op == "PRelu" && (rank < 2 || b.shape->size() != 1)) return absl::OkStatus();
    const int64_t first = axis < 0 ? axis + rank : axis;
    if (first < 0 || first > rank - std::ssize(*b.shape)) {
      return Invalid(DimsToString(*b.shape), " does not fit in ", DimsToString(*a.shape),
                     " at axis ", axis);
    }
    std::vector<int64_t> axes(rank - first - b.shape->size());
    if (axes.empty()) return absl::OkStatus();
    std::iota(axes.begin(), axes.end(), std::ssize(*b.shape));
    const ValueId constant = graph_.AddConstant(NewName(node, "axes"), IntsTensor(axes));
    node.inputs[1] = AddNode(node, "Unsqueeze", {node.inputs[1], constant}, {});
    return absl::OkStatus();
  }

  ValueId AddNode(const Node& reader, const std::string& op, std::vector<ValueId> inputs,
                  Attributes attributes) {
    const std::string name = NewName(reader, op);
    const ValueId output = graph_.AddValue(name);
    added_.push_back({name, op, std::move(inputs), {output}, std::move(attributes)});
    return output;
  }

  std::string NewName(const Node& reader, std::string_view role) {
    if (names_.empty()) {
      for (const Value& value : graph_.values) names_.insert(value.name);
    }
    std::string name = absl::StrCat(reader.name, "/", role);
    while (!names_.insert(name).second) {
      name = absl::StrCat(reader.name, "/", role, "_", ++clashes_);
    }
    return name;
  }

  const int opset_;
  Graph& graph_;
  const bool is_body_;                     // If so, the types of its inputs are not known yet.
  std::unordered_set<std::string> names_;  // Filled when the first new one is needed.
  int64_t clashes_ = 0;
  std::vector<bool> read_;  // By value, for those that the model has.

  // The nodes that wait for inference, by index.
  std::vector<std::pair<size_t, std::vector<ValueId>>> clips_;  // With their bounds.
  std::vector<std::pair<size_t, int64_t>> aligned_;             // With their axis.
  Graph inferred_;
  std::vector<Node> added_;
};

}  // namespace

absl::Status UpgradeToLatestOpset(int opset, Graph& graph) {
  return Upgrader(opset, graph, /*is_body=*/false).Run();
}

}  // namespace braid::engine::importer
