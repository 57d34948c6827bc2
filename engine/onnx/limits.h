// Limits on a model's size, which are checked before memory is spent on it.

#ifndef BRAID_ENGINE_ONNX_LIMITS_H_
#define BRAID_ENGINE_ONNX_LIMITS_H_

#include <cstdint>
#include <string_view>

#include "engine/core/status.h"

namespace braid::engine::importer {

// In all graphs and functions together, and again once calls have been replaced.
inline constexpr int64_t kMaxNodes = int64_t{1} << 20;
// Of bodies within bodies. Protobuf reads nothing much deeper.
inline constexpr int kMaxNesting = 30;

absl::Status TooManyNodes();
absl::Status NestedTooDeeply();

// Checks a serialized model without parsing it, which takes a hundred times the bytes of an empty
// message. Malformed bytes are left to the parser.
absl::Status CheckBeforeParsing(std::string_view model);

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_LIMITS_H_
