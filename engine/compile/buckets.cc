#include "engine/compile/buckets.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace braid::engine {
namespace {

constexpr size_t kMaxBuckets = 32;
constexpr size_t kMaxVariants = 8;
constexpr int64_t kCoarseUpTo = 256;

int64_t PowerOfTwoAbove(int64_t extent) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(extent)));
}

// `actual`, with each temporary as large as its namesake in `bound`.
Workload Inflated(Workload actual, const Workload& bound) {
  // Without the suffix that tells equal names apart, which depends on the other steps.
  const auto stem = [](std::string_view name) { return name.substr(0, name.find('#')); };
  std::unordered_map<std::string_view, int64_t> most;
  for (const Storage& storage : bound.storages) {
    if (storage.kind != BufferKind::kTemporary) continue;
    int64_t& bytes = most[stem(storage.name)];
    bytes = std::max(bytes, storage.bytes);
  }
  for (Storage& storage : actual.storages) {
    if (storage.kind == BufferKind::kTemporary) {
      storage.bytes = std::max(storage.bytes, most[stem(storage.name)]);
    }
  }
  return actual;
}

}  // namespace

// Powers of two while extents are small, then four steps to each doubling.
int64_t BucketBound(int64_t extent) {
  if (extent <= 1) return extent;
  const int64_t above = PowerOfTwoAbove(extent);
  const int64_t step = above <= kCoarseUpTo ? above : above / 8;
  return (extent + step - 1) / step * step;
}

Buckets::Buckets(const Graph& model)
    : model_(model), caches_(FindCaches(model)), buckets_(kMaxBuckets) {}

std::vector<ShapeMap> Buckets::BoundsOf(const ShapeMap& shapes, const Program& program) const {
  const auto map_open_extents = [&](const auto& replace) {
    ShapeMap bound = shapes;
    for (int input = 0; input < std::ssize(model_.inputs); ++input) {
      const auto& [name, facts] = model_.values[model_.inputs[input]];
      std::vector<int64_t>& extents = bound[name];
      for (int axis = 0; axis < std::ssize(extents); ++axis) {
        const Dim* dim = facts.shape ? &(*facts.shape)[axis] : nullptr;
        if (dim == nullptr || !dim->is_number()) {
          extents[axis] = replace(input, axis, dim, extents[axis]);
        }
      }
    }
    return bound;
  };
  const auto past_of = [&](const Cache& c) { return program.inputs[c.input].desc.shape[c.axis]; };
  const auto dims_of = [&](const Cache& c) -> const Dims& {
    return model_.facts(model_.inputs[c.input]).shape.value();
  };
  const auto growing = std::ranges::find_if(
      caches_, [&](const Cache& c) { return past_of(c) > 0 && !dims_of(c)[c.axis].is_number(); });
  std::vector<ShapeMap> bounds;
  // A rank may give no outputs.
  if (growing != caches_.end() && !program.outputs.empty()) {
    // A cache passes through every length, so its buckets are few. What is rounded is its new
    // length, which is the one that a model limits and that its mask has.
    const Dims& dims = dims_of(*growing);
    const int64_t past = past_of(*growing);
    const int64_t total = program.outputs[growing->output].desc.shape[growing->axis];
    const int64_t added = BucketBound(total - past);
    const int64_t snug = PowerOfTwoAbove(past + added);
    // A first axis may be a batch, which every temporary grows with.
    const int64_t roomy = growing->axis > 0 ? std::max(snug, kCoarseUpTo) : snug;
    for (int64_t length : {roomy, snug}) {
      bounds.push_back(map_open_extents([&](int input, int axis, const Dim* dim, int64_t extent) {
        const auto grows = [&](const Cache& c) { return c.input == input && c.axis == axis; };
        if (std::ranges::any_of(caches_, grows) || (dim && *dim == dims[growing->axis])) {
          return extent == past ? length - added : BucketBound(extent);
        }
        const bool is_total = extent == total && (!dim || std::ranges::count(dims, *dim) == 0);
        return is_total ? length : BucketBound(extent);
      }));
    }
  }
  bounds.push_back(
      map_open_extents([](int, int, const Dim*, int64_t extent) { return BucketBound(extent); }));
  return bounds;
}

Buckets::Shared Buckets::For(const ShapeMap& shapes, const Layouts& layouts, const Program& program,
                             Lowerer lower, Arranger arrange) {
  const Workload& actual = program.workload;
  for (const ShapeMap& bound : BoundsOf(shapes, program)) {
    const Bucket* bucket =
        buckets_.Find([&](const Bucket& b) { return b.bound == bound && b.layouts == layouts; });
    if (bucket == nullptr) {
      Bucket fresh{bound, layouts};
      if (bound == shapes) {
        fresh.workload = actual;
      } else if (absl::StatusOr<Program> widest = lower(bound); widest.ok()) {
        fresh.workload = std::move(widest->workload);
      }
      bucket = &buckets_.Add(std::move(fresh));
    }
    if (!bucket->workload) continue;
    std::vector<Variant>& variants = bucket->variants;
    auto variant = std::ranges::find_if(
        variants, [&](const Variant& v) { return Covers(v.workload, actual); });
    if (variant == variants.end()) {
      const Workload& widest = *bucket->workload;
      Workload workload = Covers(widest, actual) ? widest : Inflated(actual, widest);
      Shared envelope = arrange(workload).value_or(nullptr);
      if (variants.size() == kMaxVariants) variants.erase(variants.begin());
      variant = variants.insert(variants.end(), {std::move(workload), std::move(envelope)});
    }
    if (variant->envelope != nullptr) return variant->envelope;
  }
  return nullptr;
}

}  // namespace braid::engine
