#ifndef BRAID_ENGINE_COMPILE_COMPILER_H_
#define BRAID_ENGINE_COMPILE_COMPILER_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "braid/session.h"
#include "engine/compile/buckets.h"
#include "engine/compile/compile_context.h"
#include "engine/compile/incremental_lowering.h"
#include "engine/compile/recently_used.h"
#include "engine/compile/shape_check.h"
#include "engine/execute/executable.h"
#include "engine/passes/pipeline.h"
#include "engine/plan/planner.h"

namespace braid::engine {

// Makes and keeps an executable for each set of input shapes and layouts. Any thread may call it,
// and a run whose shapes are known never waits for another's compilation.
//
// The first set of shapes is lowered, scheduled and placed exactly. Each later one starts from the
// program before, and shares what was decided for the upper bound of its bucket, where that serves.
class Compiler {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const Executable>>;

  // `model` has been through Fuse. It and the compile context must outlive this.
  Compiler(const Graph& model, ShapeCheck check, std::vector<Memory> states,
           CompileContext& context);

  // These take tensors of the right types, one for each of the model's inputs. Known returns null
  // where For may have to compile, and allocates nothing.
  std::shared_ptr<const Executable> Known(std::span<const Tensor> inputs, const Layouts& layouts);
  Result For(std::span<const Tensor> inputs, const Layouts& layouts, RunRequest& request);
  Result ForShapes(const ShapeMap& shapes);
  // The same, but the shapes' bucket is planned too, and takes the place of no other.
  Result ForBucketOf(const ShapeMap& shapes);

 private:
  using Key = std::vector<InputShape>;

  struct Entry {
    Key key;
    Layouts layouts;
    mutable std::shared_ptr<Executable> executable;  // Null once the next has been made of it.
    mutable bool came_again = false;
  };

  template <class Predicate>
  std::shared_ptr<const Executable> Find(const Layouts& layouts, const Predicate& matches);
  absl::StatusOr<Key> KeyOf(const ShapeMap& shapes) const;
  Result FindOrCompile(Key key, const Layouts& layouts, RunRequest& request);

  // These need the compile context's mutex.
  Result CompileAndKeep(Key key, const Layouts& layouts);
  absl::StatusOr<std::shared_ptr<Executable>> Compile(const Key& key, const Layouts& layouts);
  std::optional<Program> TakeLatest(std::shared_ptr<Executable> latest);
  absl::StatusOr<Program> LowerFor(const ShapeMap& shapes, const TensorMap& elements,
                                   const Layouts& layouts);
  absl::StatusOr<Program> LowerGraph(const Graph& graph, const Layouts& layouts,
                                     std::unique_ptr<ProgramReviser>* reviser);
  absl::StatusOr<Executable> Arranged(const Key& key, const Layouts& layouts, Program program);
  absl::StatusOr<std::shared_ptr<const Arrangement>> BuildPlan(const Workload& workload);
  ShapeMap ShapesOf(const Key& key) const;

  const Graph& model_;
  const ShapeCheck check_;
  CompileContext& context_;
  Device& device_;
  const std::vector<Memory> states_;
  const Rewrite split_;
  const Rewrite narrow_;
  const PlannerOptions options_;
  const size_t frames_that_capture_;
  const std::vector<bool> settles_a_shape_;  // By value.

  // Under the compile context's mutex.
  Buckets buckets_;
  Graph check_workspace_;
  bool shapes_vary_ = false;  // Whether the next shapes to compile will not be the only ones.
  std::optional<IncrementalLowering> incremental_;  // From the second set of shapes on.
  std::shared_ptr<Executable> latest_;              // If that made its program.
  Buckets::Shared envelope_;                        // The last that served,
  Key enveloped_;                                   // and for what.

  std::mutex cache_mutex_;
  RecentlyUsed<Entry> cache_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_COMPILER_H_
