#ifndef BRAID_ENGINE_COMPILE_BUCKETS_H_
#define BRAID_ENGINE_COMPILE_BUCKETS_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/compile/envelope.h"
#include "engine/compile/recently_used.h"
#include "engine/graph/caches.h"
#include "engine/lower/program.h"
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

  // The model must outlive this.
  explicit Buckets(const Graph& model);

  // What serves `program`, which is the model for `shapes` and `layouts`. Null if their bound does
  // not suit the model or does not fit in memory. They are then planned exactly, and any error is
  // theirs.
  Shared For(const ShapeMap& shapes, const Layouts& layouts, const Program& program, Lowerer lower,
             Arranger arrange);

  // From now on, one more bucket is kept.
  void KeepOneMore() { buckets_.Grow(); }

  bool has_caches() const { return !caches_.empty(); }

 private:
  // Shapes of one bucket may need different steps: small values are folded, and small products
  // need no scratch.
  struct Variant {
    Workload workload;
    Shared envelope;  // Null if it has no plan.
  };

  struct Bucket {
    ShapeMap bound;
    Layouts layouts;
    std::optional<Workload> workload = {};  // Of the bound, if that suits the model.
    mutable std::vector<Variant> variants = {};
  };

  // In the order in which to try them.
  std::vector<ShapeMap> BoundsOf(const ShapeMap& shapes, const Program& program) const;

  const Graph& model_;
  const std::vector<Cache> caches_;
  RecentlyUsed<Bucket> buckets_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_BUCKETS_H_
