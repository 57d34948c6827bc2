#include "engine/graph/value_info.h"

#include "absl/strings/str_join.h"
#include "engine/core/list_type.h"

namespace braid {
namespace engine {
namespace {

Dimension ToDimension(const Dim& dim) {
  if (dim.is_number()) return dim.number();
  return dim.HasUnknown() ? Dimension() : Dimension(dim.ToString());
}

}  // namespace

ValueInfo ToValueInfo(const std::string& name, const Facts& facts) {
  ValueInfo info{name, ElementTypeIn(facts.dtype), std::nullopt};
  if (facts.shape) {
    info.shape.emplace();
    for (const Dim& dim : *facts.shape) info.shape->push_back(ToDimension(dim));
  }
  return info;
}

}  // namespace engine

std::optional<std::vector<int64_t>> ValueInfo::Extents() const {
  if (!shape) return std::nullopt;
  std::vector<int64_t> extents;
  for (const Dimension& dim : *shape) {
    if (!dim.extent()) return std::nullopt;
    extents.push_back(*dim.extent());
  }
  return extents;
}

std::string ValueInfo::ShapeText() const {
  if (!shape) return "[...]";
  const auto append = [](std::string* out, const Dimension& dim) {
    *out += dim.extent() ? absl::StrCat(*dim.extent()) : dim.symbol().empty() ? "?" : dim.symbol();
  };
  return absl::StrCat("[", absl::StrJoin(*shape, ", ", append), "]");
}

}  // namespace braid
