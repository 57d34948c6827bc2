#include "tools/cli/text.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tools/cli/errors.h"

namespace braid::cli {
namespace {

constexpr std::pair<std::string_view, double> kUnits[] = {
    {"", 1},         {"B", 1},    {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30},
    {"TiB", 0x1p40}, {"KB", 1e3}, {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},
};

}  // namespace

StatusOr<std::vector<int64_t>> ParseShape(std::string_view text) {
  std::vector<int64_t> shape;
  std::string_view list = absl::StripAsciiWhitespace(text);
  if (list == "[]" || list == "()") return shape;
  if ((list.starts_with('[') && list.ends_with(']')) ||
      (list.starts_with('(') && list.ends_with(')'))) {
    list = absl::StripSuffix(list.substr(1, list.size() - 2), ",");
  }
  for (std::string_view part : absl::StrSplit(list, absl::ByAnyChar("x,"))) {
    if (!absl::SimpleAtoi(part, &shape.emplace_back()) || shape.back() < 0) {
      return Invalid("\"", text, "\" is not a shape: write it as 1x128, or [] for a scalar");
    }
  }
  return shape;
}

std::string ShapeText(std::span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string TypeText(const Tensor& tensor) {
  return absl::StrCat(DTypeName(tensor.dtype()), " ", ShapeText(tensor.shape()));
}

StatusOr<int64_t> ParseBytes(std::string_view text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string_view unit = absl::StripAsciiWhitespace(text.substr(digits));
  double number = 0;
  if (absl::SimpleAtod(text.substr(0, digits), &number)) {
    for (const auto& [name, scale] : kUnits) {
      if (!absl::EqualsIgnoreCase(unit, name)) continue;
      if (number * scale >= 0x1p63) return Invalid("\"", text, "\" is too large");
      return static_cast<int64_t>(number * scale);
    }
  }
  return Invalid("\"", text, "\" is not a size: give a byte count, or a unit as in 512MiB or 2GB");
}

std::string BytesText(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  const auto number = static_cast<double>(bytes);
  if (number < 0x1p20) return absl::StrFormat("%.1f KiB", number / 0x1p10);
  if (number < 0x1p30) return absl::StrFormat("%.1f MiB", number / 0x1p20);
  return absl::StrFormat("%.2f GiB", number / 0x1p30);
}

StatusOr<double> ParseRate(std::string_view text) {
  std::string size(text);
  // Gb is an eighth of GB.
  const bool bits = size.ends_with("bit/s") || size.ends_with("b/s");
  if (size.ends_with("/s")) {
    size.resize(size.size() - (size.ends_with("bit/s") ? 4 : 2));
    const StatusOr<int64_t> amount = ParseBytes(size);
    if (amount.ok() && *amount >= 8) return static_cast<double>(*amount) / (bits ? 8 : 1);
  }
  return Invalid("\"", text, "\" is not a link's rate: write it as 400GB/s or 25Gbit/s");
}

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace braid::cli
