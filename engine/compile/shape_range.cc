#include "engine/compile/shape_range.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "engine/compile/buckets.h"
#include "engine/ops/infer.h"

namespace braid::engine {
namespace {

constexpr size_t kMaxSamples = 4096;

// Each bucket's last and first extent, going down. A kernel may choose differently between them.
std::vector<int64_t> EndsOfBuckets(int64_t least, int64_t most) {
  std::vector<int64_t> extents;
  for (int64_t first = least; first <= most; first = extents.back() + 1) {
    extents.push_back(first);
    if (const int64_t last = std::min(BucketBound(first), most); last > first) {
      extents.push_back(last);
    }
  }
  std::ranges::reverse(extents);
  return extents;
}

absl::Status CheckShapeRange(const Graph& model, const ShapeMap& smallest,
                             const ShapeMap& largest) {
  for (const ShapeMap* shapes : {&smallest, &largest}) {
    Graph bound = model;
    BRAID_RETURN_IF_ERROR(BindInputShapes(bound, *shapes));
  }
  for (const ShapeMap* shapes : {&smallest, &largest}) {
    for (const auto& [name, shape] : *shapes) {
      BRAID_RETURN_IF_ERROR(CheckedBytes(kUInt8, shape).status());
      if (!smallest.contains(name) || !largest.contains(name)) {
        return Invalid("input \"", name, "\" needs both a smallest and a largest shape");
      }
    }
  }
  for (const auto& [name, least] : smallest) {
    const std::vector<int64_t>& most = largest.at(name);
    if (!std::ranges::equal(least, most, std::less_equal())) {
      return Invalid("input \"", name, "\" has no shapes from ", ShapeToString(least), " up to ",
                     ShapeToString(most));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<ShapeMap>> SampleShapeRange(const Graph& model, const ShapeMap& smallest,
                                                       const ShapeMap& largest) {
  BRAID_RETURN_IF_ERROR(CheckShapeRange(model, smallest, largest));
  // From bounds and a name, to the inputs and axes that have them.
  std::map<std::tuple<int64_t, int64_t, std::string>, std::vector<std::pair<std::string, size_t>>>
      groups;
  for (ValueId id : model.inputs) {
    const auto& [name, facts] = model.values[id];
    if (!smallest.contains(name)) continue;
    for (size_t axis = 0; axis < smallest.at(name).size(); ++axis) {
      const bool named = facts.shape && !(*facts.shape)[axis].HasUnknown();
      groups[{smallest.at(name)[axis], largest.at(name)[axis],
              named ? (*facts.shape)[axis].ToString() : absl::StrCat("axis ", axis)}]
          .emplace_back(name, axis);
    }
  }
  std::vector<ShapeMap> samples = {smallest};
  for (const auto& [key, axes] : groups) {
    const std::vector<int64_t> extents = EndsOfBuckets(std::get<0>(key), std::get<1>(key));
    if (samples.size() * extents.size() > kMaxSamples) {
      return Invalid("the range needs over ", kMaxSamples,
                     " sets of shapes to be prepared: narrow it");
    }
    std::vector<ShapeMap> more;
    for (const ShapeMap& sample : samples) {
      for (int64_t extent : extents) {
        more.push_back(sample);
        for (const auto& [name, axis] : axes) more.back()[name][axis] = extent;
      }
    }
    samples = std::move(more);
  }
  return samples;
}

}  // namespace braid::engine
