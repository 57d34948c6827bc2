#include "engine/compile/buckets.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/hash/hash.h"
#include "engine/compile/held_bytes.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

constexpr size_t kMaxPlans = 8;
constexpr size_t kMaxLenders = 8;
// A borrowed plan is for temporaries of at most so many times the size.
constexpr int64_t kMostSlack = 3;
// With more open extents, their buckets would combine in too many ways.
constexpr size_t kMaxOpenExtents = 4;
constexpr int64_t kAmpleBytes = int64_t{1} << 20;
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

bool HasFewExtents(const Graph& model, bool has_caches) {
  const std::vector<bool> settles_a_shape = FindShapeSources(model);
  std::unordered_set<std::string> open;
  for (ValueId id : model.inputs) {
    if (settles_a_shape[id]) return false;
    for (const Dim& extent : model.facts(id).shape.value_or(Dims())) {
      if (!extent.is_number()) open.insert(extent.ToString());
    }
  }
  return has_caches || open.size() <= kMaxOpenExtents;
}

// Small temporaries get much room to grow, and large ones little.
int64_t RoomFor(int64_t bytes) {
  return bytes <= kAmpleBytes ? PowerOfTwoAbove(bytes) : BucketBound(bytes);
}

int64_t TemporaryBytes(const Workload& workload) {
  int64_t bytes = 0;
  for (const Storage& storage : workload.storages) {
    if (storage.kind == BufferKind::kTemporary) bytes += storage.bytes;
  }
  return bytes;
}

// Equal for workloads of which one may cover the other. They are also of a similar size, so that
// one large request does not make all later ones need its memory.
size_t HashOfSteps(const Workload& workload) {
  size_t hash = absl::HashOf(workload.storages.size(),
                             PowerOfTwoAbove(std::max(TemporaryBytes(workload), 4 * kAmpleBytes)));
  for (const Task& task : workload.tasks) {
    for (const auto* uses : {&task.reads, &task.writes}) {
      for (const Use& use : *uses) hash = absl::HashOf(hash, use.storage);
    }
    hash = absl::HashOf(hash, task.in_place);
  }
  return hash;
}

}  // namespace

// Powers of two while extents are small, then four steps to each doubling.
int64_t BucketBound(int64_t extent) {
  if (extent <= 1) return extent;
  const int64_t above = PowerOfTwoAbove(extent);
  const int64_t step = above <= kCoarseUpTo ? above : above / 8;
  return (extent + step - 1) / step * step;
}

Buckets::Buckets(const Graph& model, bool is_whole_model, ShapeCache& cache)
    : model_(model),
      caches_(FindCaches(model)),
      are_by_extents_(is_whole_model && HasFewExtents(model, !caches_.empty())),
      cache_(cache) {}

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

void Buckets::Store(size_t hash, const std::shared_ptr<Bucket>& bucket) {
  int64_t bytes = bucket->workload ? HeldBytes(*bucket->workload) : 0;
  bytes += static_cast<int64_t>(bucket->bound.size() * 2 * sizeof(ShapeMap::value_type));
  for (const auto& [workload, envelope] : bucket->plans) {
    bytes += HeldBytes(workload) + (envelope != nullptr ? envelope->bytes() : 0);
  }
  cache_.Put({this, hash}, bucket, {bytes});
}

// Two open extents make many buckets of much the same size, such as those of a tall image and of a
// wide one.
Buckets::Shared Buckets::Borrow(const Layouts& layouts, const Workload& actual) {
  Shared best;
  int64_t least = kMostSlack * TemporaryBytes(actual);
  for (const std::weak_ptr<Bucket>& each : recent_) {
    const std::shared_ptr<Bucket> bucket = each.lock();
    if (bucket == nullptr || bucket->layouts != layouts) continue;
    for (const auto& [workload, envelope] : bucket->plans) {
      const int64_t bytes = TemporaryBytes(workload);
      if (envelope == nullptr || bytes > least || !envelope->Holds(actual)) continue;
      best = envelope;
      least = bytes;
    }
  }
  return best;
}

Buckets::Shared Buckets::For(const ShapeMap& shapes, const Layouts& layouts, const Program& program,
                             Lowerer lower, Arranger arrange, bool keep) {
  const Workload& actual = program.workload;
  for (const ShapeMap& bound : BoundsOf(shapes, program)) {
    const size_t hash = absl::HashOf(bound);
    std::shared_ptr<Bucket> bucket = cache_.Find<Bucket>(
        {this, hash}, [&](const Bucket& b) { return b.bound == bound && b.layouts == layouts; });
    if (bucket == nullptr) {
      if (Shared borrowed = keep ? nullptr : Borrow(layouts, actual)) return borrowed;
      bucket = std::make_shared<Bucket>(bound, layouts);
      if (recent_.size() == kMaxLenders) recent_.erase(recent_.begin());
      recent_.push_back(bucket);
      if (bound == shapes) {
        bucket->workload = actual;
      } else if (absl::StatusOr<Program> widest = lower(bound); widest.ok()) {
        bucket->workload = std::move(widest->workload);
      }
      Store(hash, bucket);
    }
    if (keep) kept_.insert(bucket);
    if (!bucket->workload) continue;
    std::vector<Planned>& plans = bucket->plans;
    auto plan =
        std::ranges::find_if(plans, [&](const Planned& p) { return Covers(p.workload, actual); });
    if (plan == plans.end()) {
      const Workload& widest = *bucket->workload;
      Workload workload = Covers(widest, actual) ? widest : Inflated(actual, widest);
      Shared envelope = arrange(workload).value_or(nullptr);
      if (plans.size() == kMaxPlans) plans.erase(plans.begin());
      plan = plans.insert(plans.end(), {std::move(workload), std::move(envelope)});
      Store(hash, bucket);
    }
    if (plan->envelope != nullptr) return plan->envelope;
  }
  return nullptr;
}

Buckets::Shared Buckets::ForSteps(const Workload& actual, Arranger arrange, bool keep) {
  const size_t hash = HashOfSteps(actual);
  std::shared_ptr<Bucket> bucket = cache_.Find<Bucket>({this, hash}, [&](const Bucket& b) {
    return b.plans[0].workload.storages.size() == actual.storages.size();
  });
  if (bucket == nullptr || !Covers(bucket->plans[0].workload, actual)) {
    Workload roomy = actual;
    for (size_t i = 0; i < roomy.storages.size(); ++i) {
      Storage& storage = roomy.storages[i];
      if (storage.kind != BufferKind::kTemporary) continue;
      storage.bytes = std::max(RoomFor(storage.bytes),
                               bucket != nullptr ? bucket->plans[0].workload.storages[i].bytes : 0);
    }
    Shared envelope = arrange(roomy).value_or(nullptr);
    // Smaller ones may still fit in memory, by the plan before.
    if (envelope == nullptr) return nullptr;
    std::vector<Planned> plans = {{std::move(roomy), std::move(envelope)}};
    if (bucket == nullptr) bucket = std::make_shared<Bucket>();
    bucket->plans = std::move(plans);
    Store(hash, bucket);
  }
  if (keep) kept_.insert(bucket);
  return bucket->plans[0].envelope;
}

}  // namespace braid::engine
