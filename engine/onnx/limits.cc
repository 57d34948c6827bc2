#include "engine/onnx/limits.h"

#include <optional>

#include "absl/functional/function_ref.h"
#include "engine/onnx/wire.h"
#include "onnx/onnx_pb.h"

namespace braid::engine::importer {
namespace {

absl::Status ForEach(std::string_view message, uint64_t number,
                     absl::FunctionRef<absl::Status(std::string_view)> visit) {
  while (const std::optional<WireField> field = TakeField(message)) {
    if (field->number == number && field->payload) BRAID_RETURN_IF_ERROR(visit(*field->payload));
  }
  return absl::OkStatus();
}

class Census {
 public:
  absl::Status Graph(std::string_view graph, int depth) {
    if (depth > kMaxNesting) return NestedTooDeeply();
    return Nodes(graph, onnx::GraphProto::kNodeFieldNumber, depth);
  }

  absl::Status Nodes(std::string_view holder, uint64_t number, int depth) {
    return ForEach(holder, number, [&](std::string_view node) {
      if (++nodes_ > kMaxNodes) return TooManyNodes();
      return ForEach(node, onnx::NodeProto::kAttributeFieldNumber,
                     [&](std::string_view attribute) { return Bodies(attribute, depth + 1); });
    });
  }

 private:
  absl::Status Bodies(std::string_view attribute, int depth) {
    const auto body = [&](std::string_view graph) { return Graph(graph, depth); };
    BRAID_RETURN_IF_ERROR(ForEach(attribute, onnx::AttributeProto::kGFieldNumber, body));
    return ForEach(attribute, onnx::AttributeProto::kGraphsFieldNumber, body);
  }

  int64_t nodes_ = 0;
};

}  // namespace

absl::Status TooManyNodes() {
  return Unsupported("the model has more than the limit of ", kMaxNodes, " nodes");
}

absl::Status NestedTooDeeply() {
  return Unsupported("bodies are nested more than ", kMaxNesting, " deep");
}

absl::Status CheckNodesAndNesting(std::string_view model) {
  Census census;
  BRAID_RETURN_IF_ERROR(ForEach(model, onnx::ModelProto::kGraphFieldNumber,
                                [&](std::string_view graph) { return census.Graph(graph, 0); }));
  return ForEach(model, onnx::ModelProto::kFunctionsFieldNumber, [&](std::string_view function) {
    return census.Nodes(function, onnx::FunctionProto::kNodeFieldNumber, 0);
  });
}

}  // namespace braid::engine::importer
