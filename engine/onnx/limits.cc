#include "engine/onnx/limits.h"

#include <optional>

#include "engine/onnx/wire.h"
#include "google/protobuf/descriptor.h"
#include "onnx/onnx_pb.h"

namespace braid::engine::importer {
namespace {

using google::protobuf::Descriptor;

// About what the parser spends on a message and on a string, however short they are.
constexpr int64_t kMessageBytes = 256;
constexpr int64_t kStringBytes = 48;
// The parser may spend this much, and this multiple of the model's size.
constexpr int64_t kParsedBytes = int64_t{256} << 20;
constexpr int64_t kParsedBytesPerByte = 16;
// The parser refuses deeper messages itself.
constexpr int kDeepestMessage = 128;

class Census {
 public:
  explicit Census(int64_t model_bytes) : room_(kParsedBytes + kParsedBytesPerByte * model_bytes) {}

  // `graphs` and `depth` count the graphs and the messages around this one.
  absl::Status Visit(std::string_view message, const Descriptor& type, int graphs, int depth) {
    if (&type == node_ && ++nodes_ > kMaxNodes) return TooManyNodes();
    if ((&type == graph_ || &type == function_) && graphs++ > kMaxNesting) return NestedTooDeeply();
    if (depth > kDeepestMessage) return absl::OkStatus();
    while (const std::optional<WireField> field = TakeField(message)) {
      if (!field->payload) continue;
      const auto* known = type.FindFieldByNumber(static_cast<int>(field->number));
      const Descriptor* inner = known != nullptr ? known->message_type() : nullptr;
      room_ -= inner != nullptr ? kMessageBytes : kStringBytes;
      if (room_ < 0) {
        return Unsupported("the model has so many small fields that they pass the limit of ",
                           kParsedBytes >> 20, " MiB plus ", kParsedBytesPerByte,
                           " times its size");
      }
      if (inner == nullptr) continue;
      BRAID_RETURN_IF_ERROR(Visit(*field->payload, *inner, graphs, depth + 1));
    }
    return absl::OkStatus();
  }

 private:
  const Descriptor* const node_ = onnx::NodeProto::descriptor();
  const Descriptor* const graph_ = onnx::GraphProto::descriptor();
  const Descriptor* const function_ = onnx::FunctionProto::descriptor();
  int64_t room_;
  int64_t nodes_ = 0;
};

}  // namespace

absl::Status TooManyNodes() {
  return Unsupported("the model has more than the limit of ", kMaxNodes, " nodes");
}

absl::Status NestedTooDeeply() {
  return Unsupported("bodies are nested more than ", kMaxNesting, " deep");
}

absl::Status CheckBeforeParsing(std::string_view model) {
  return Census(std::ssize(model)).Visit(model, *onnx::ModelProto::descriptor(), 0, 0);
}

}  // namespace braid::engine::importer
