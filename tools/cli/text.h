// Shapes and sizes as people type and read them.

#ifndef BRAID_TOOLS_CLI_TEXT_H_
#define BRAID_TOOLS_CLI_TEXT_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "braid/braid.h"

namespace braid::cli {

// From "1x128", "1,128" or "[1, 128]". A scalar's shape is "[]".
StatusOr<std::vector<int64_t>> ParseShape(std::string_view text);
// Such as "[1, 128]".
std::string ShapeText(std::span<const int64_t> shape);
// Such as "float32 [1, 128]".
std::string TypeText(const Tensor& tensor);

// From a byte count, or a number with a unit: "512MiB", "1.5GB".
StatusOr<int64_t> ParseBytes(std::string_view text);
// Such as "1.5 MiB".
std::string BytesText(int64_t bytes);

// Bytes a second, from such as "400GB/s" or "25Gbit/s".
StatusOr<double> ParseRate(std::string_view text);

// Such as "1 stream" or "4 streams".
std::string Counted(int64_t count, std::string_view noun);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_TEXT_H_
