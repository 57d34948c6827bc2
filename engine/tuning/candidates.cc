#include "engine/tuning/candidates.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <utility>

namespace braid::engine {
namespace {

// Every value of a range up to this wide is tried.
constexpr double kNarrow = 12;
// Otherwise these multiples of the present value are. The far ones get out of a bad start quickly.
constexpr double kSteps[] = {2, 0.5, 8, 0.125, 4, 0.25, 1.4, 0.7, 64};
// A tile that divides its extent is preferred to one that is this much closer to the aim.
constexpr double kEvenness = 1.25;
// Looking for larger factors would take longer than a trial.
constexpr int64_t kLargestFactor = 1 << 16;

int64_t Within(const KnobRange& knob, double value) {
  if (value >= static_cast<double>(knob.most)) return knob.most;
  return value <= static_cast<double>(knob.least) ? knob.least : std::llround(value);
}

int64_t TileNear(const KnobRange& knob, double aim, TileMemo& memo) {
  const int64_t plain = Within(knob, std::clamp(aim, 1.0, static_cast<double>(knob.extent)));
  if (plain < 1) return plain;
  // As many tiles as the plain size would make, but of nearly equal sizes.
  const int64_t count = (knob.extent - 1) / plain + 1;
  int64_t best = std::clamp((knob.extent - 1) / count + 1, knob.least, knob.most);
  double nearest = std::log(kEvenness);
  for (int64_t tile : memo.TilesOf(knob.extent)) {
    const double distance =
        std::abs(std::log(static_cast<double>(tile) / static_cast<double>(plain)));
    if (tile < knob.least || tile > knob.most || distance >= nearest) continue;
    best = tile;
    nearest = distance;
  }
  return best;
}

std::vector<int64_t> ValuesToTry(const KnobRange& knob, int64_t present, TileMemo& memo) {
  std::vector<int64_t> values;
  if (knob.least >= knob.most) return values;
  const auto add = [&](int64_t value) {
    if (value != present && std::ranges::count(values, value) == 0) values.push_back(value);
  };
  const auto least = static_cast<double>(knob.least);
  if (knob.extent > 0) {
    for (double step : kSteps) add(TileNear(knob, step * static_cast<double>(present), memo));
  } else if (static_cast<double>(knob.most) - least < kNarrow) {
    for (int64_t value = knob.least; value < knob.most; ++value) add(value);
    add(knob.most);
  } else {
    const double zero = std::min(least - 1, 0.0);
    for (double step : kSteps)
      add(Within(knob, zero + step * (static_cast<double>(present) - zero)));
  }
  return values;
}

}  // namespace

const std::vector<int64_t>& TileMemo::TilesOf(int64_t extent) {
  if (const auto known = tiles_.find(extent); known != tiles_.end()) return known->second;
  std::vector<int64_t> tiles = {1};
  if (extent > 1) {
    int64_t prime = 2;
    while (prime <= kLargestFactor && prime * prime <= extent && extent % prime != 0) ++prime;
    if (extent % prime != 0) prime = extent;
    const std::vector<int64_t>& fewer = TilesOf(extent / prime);
    tiles = fewer;
    for (int64_t tile : fewer) tiles.push_back(tile * prime);
    std::ranges::sort(tiles);
    tiles.erase(std::ranges::unique(tiles).begin(), tiles.end());
  }
  return tiles_[extent] = std::move(tiles);
}

std::vector<KnobValues> Neighbors(const Origin& origin, TileMemo& memo) {
  std::vector<std::pair<size_t, KnobValues>> ranked;
  for (const KnobRange& knob : origin.knobs) {
    const auto set = origin.values.find(knob.name);
    const int64_t present = set != origin.values.end() ? set->second : knob.preferred;
    size_t rank = 0;
    for (int64_t value : ValuesToTry(knob, present, memo)) {
      KnobValues& values = ranked.emplace_back(knob.extent > 0 ? ++rank : 0, origin.values).second;
      values[knob.name] = value;
      if (value == knob.preferred) values.erase(knob.name);
    }
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<size_t, KnobValues>::first);
  std::vector<KnobValues> neighbors;
  neighbors.reserve(ranked.size());
  for (auto& [rank, values] : ranked) neighbors.push_back(std::move(values));
  return neighbors;
}

std::vector<std::vector<KnobValues>> NeighborsOfAll(std::span<const Origin> origins, int threads) {
  std::vector<std::vector<KnobValues>> neighbors(origins.size());
  const size_t shares = std::min<size_t>(std::max(threads, 1), origins.size());
  const auto generate = [&](size_t share) {
    TileMemo memo;
    for (size_t i = share; i < origins.size(); i += shares)
      neighbors[i] = Neighbors(origins[i], memo);
  };
  std::vector<std::future<void>> work;
  work.reserve(shares);
  for (size_t share = 0; share < shares; ++share) {
    // A share is deferred only if no thread can be started for it.
    work.push_back(std::async(std::launch::async | std::launch::deferred, generate, share));
  }
  for (std::future<void>& share : work) share.get();
  return neighbors;
}

}  // namespace braid::engine
