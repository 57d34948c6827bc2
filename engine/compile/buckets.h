#ifndef BRAID_ENGINE_COMPILE_BUCKETS_H_
#define BRAID_ENGINE_COMPILE_BUCKETS_H_

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/compile/envelope.h"
#include "engine/compile/shape_cache.h"
#include "engine/lower/program.h"
#include "engine/ops/caches.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// The largest extent in the bucket of this one.
int64_t BucketBound(int64_t extent);

// The schedules and placements that similar shapes share, each made for their upper bound. One
// thread at a time may call it.
class Buckets {
 public:
  using Shared = std::shared_ptr<const Envelope>;
  using Lowerer = absl::FunctionRef<absl::StatusOr<Program>(const ShapeMap&)>;
  using Arranger = absl::FunctionRef<absl::StatusOr<Shared>(const Workload&)>;

  // The model and the cache must outlive this. A part of a model gets its extents from data, in any
  // order, so its buckets are never by extents.
  Buckets(const Graph& model, bool is_whole_model, ShapeCache& cache);
  Buckets(const Buckets&) = delete;
  ~Buckets() { cache_.RemoveAllOf(this); }

  // Whether a few input extents settle every size, so that rounding them up gives a bound.
  bool AreByExtents() const { return are_by_extents_; }

  // What serves `program`, which is the model for `shapes` and `layouts`. Null if their bound does
  // not suit the model or does not fit in memory. They are then planned exactly, and any error is
  // theirs. With `keep`, the bucket is never dropped.
  Shared For(const ShapeMap& shapes, const Layouts& layouts, const Program& program, Lowerer lower,
             Arranger arrange, bool keep);
  // For any other model. Workloads with the same steps and a similar size share a plan, whose
  // temporaries grow with room to spare whenever one does not fit.
  Shared ForSteps(const Workload& actual, Arranger arrange, bool keep);

  bool has_caches() const { return !caches_.empty(); }

 private:
  // Shapes of one bucket may need different steps: small matmuls need no scratch, for one.
  struct Planned {
    Workload workload;
    Shared envelope;  // Null if it has no plan.
  };

  struct Bucket {
    ShapeMap bound;
    Layouts layouts;
    std::optional<Workload> workload = {};  // Of the bound, if that suits the model.
    std::vector<Planned> plans = {};
  };

  Shared Borrow(const Layouts& layouts, const Workload& actual);
  void Store(size_t hash, const std::shared_ptr<Bucket>& bucket);
  // In the order in which to try them.
  std::vector<ShapeMap> BoundsOf(const ShapeMap& shapes, const Program& program) const;

  const Graph& model_;
  const std::vector<Cache> caches_;
  const bool are_by_extents_;
  ShapeCache& cache_;
  std::set<std::shared_ptr<Bucket>> kept_;
  std::vector<std::weak_ptr<Bucket>> recent_;  // The last to be planned, the oldest first.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_BUCKETS_H_
