#include "engine/core/collective.h"

#include <algorithm>

namespace braid::engine {
namespace {

template <class Enum, size_t kCount>
std::optional<Enum> Named(const std::array<std::string_view, kCount>& names,
                          std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::optional<Collective::Kind> CollectiveNamed(std::string_view name) {
  return Named<Collective::Kind>(kCollectiveNames, name);
}

std::optional<Reduction> ReductionNamed(std::string_view name) {
  return Named<Reduction>(kReductionNames, name);
}

double BusBytes(const Collective& collective, int ranks) {
  const double bytes = static_cast<double>(collective.count) * DTypeSize(collective.dtype);
  const double others = ranks - 1;
  switch (collective.kind) {
    case Collective::kAllReduce:
      return 2 * bytes * others / ranks;
    case Collective::kAllGather:
      return bytes * others / ranks;
    case Collective::kReduceScatter:
    case Collective::kAllToAll:
      return bytes * others;
    default:
      return ranks > 1 ? bytes : 0;
  }
}

}  // namespace braid::engine
