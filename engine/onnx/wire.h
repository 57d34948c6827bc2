// Protobuf copies every string that it parses, and nearly all of a model is weights. Walking the
// wire format lets the importer step around them and copy each once, straight into its tensor.

#ifndef BRAID_ENGINE_ONNX_WIRE_H_
#define BRAID_ENGINE_ONNX_WIRE_H_

#include <climits>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace braid::engine::importer {

struct WireField {
  uint64_t number = 0;
  std::optional<std::string_view> payload;  // Of a string or a nested message.
};

// Removes the first field from `bytes`. Fails if it is malformed or cut short.
std::optional<WireField> TakeField(std::string_view& bytes);

// Merges `bytes` into `message`, except for the strings or messages of field `number`, which are
// appended to `skipped` unread. Returns whether the bytes were well formed.
template <class Message>
bool MergeExcept(std::string_view bytes, uint64_t number, Message& message,
                 std::vector<std::string_view>& skipped) {
  const auto merge = [&](std::string_view part) {
    return part.size() <= INT_MAX && message.MergeFromString(part);
  };
  std::string_view unmerged = bytes;
  while (!bytes.empty()) {
    const std::string_view before = unmerged.substr(0, unmerged.size() - bytes.size());
    const std::optional<WireField> field = TakeField(bytes);
    if (!field) return false;
    if (field->number != number || !field->payload) continue;
    if (!merge(before)) return false;
    skipped.push_back(*field->payload);
    unmerged = bytes;
  }
  return merge(unmerged);
}

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_WIRE_H_
