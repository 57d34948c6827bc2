#ifndef BRAID_ENGINE_RUNTIME_COMPILER_H_
#define BRAID_ENGINE_RUNTIME_COMPILER_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "braid/session.h"
#include "engine/passes/pipeline.h"
#include "engine/plan/planner.h"
#include "engine/runtime/buckets.h"
#include "engine/runtime/executable.h"
#include "engine/runtime/recently_used.h"
#include "engine/runtime/shape_check.h"
#include "engine/runtime/workshop.h"

namespace braid::engine {

// Makes and keeps an executable for each set of input shapes and layouts. Any thread may call it,
// and a run whose shapes are known never waits for another's compilation.
//
// Each set of shapes gets its own kernels. The first is also scheduled and placed exactly. Later
// ones share what was decided for the upper bound of their bucket, where that serves them.
class Compiler {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const Executable>>;

  // `model` has been through Fuse. It and the workshop must outlive this.
  Compiler(const Graph& model, ShapeCheck check, std::vector<Memory> states, Workshop& workshop);

  // These take tensors of the right types, one for each of the model's inputs. Known returns null
  // where For may have to compile, and allocates nothing.
  std::shared_ptr<const Executable> Known(std::span<const Tensor> inputs, const Layouts& layouts);
  Result For(std::span<const Tensor> inputs, const Layouts& layouts);
  Result ForShapes(const ShapeMap& shapes);

 private:
  // What an executable depends on, for each input.
  struct InputKey {
    Shape shape;
    Tensor elements = {};  // Only if they settle a shape.
  };
  using Key = std::vector<InputKey>;

  struct Entry {
    Key key;
    Layouts layouts;
    std::shared_ptr<const Executable> executable;
  };

  template <class Predicate>
  std::shared_ptr<const Executable> Find(const Layouts& layouts, const Predicate& matches);
  Result FindOrCompile(Key key, const Layouts& layouts);

  // These need the workshop's mutex.
  absl::StatusOr<Program> LowerFor(const ShapeMap& shapes, const TensorMap& elements,
                                   const Layouts& layouts);
  absl::StatusOr<Buckets::Shared> BuildPlan(const Workload& workload);

  const Graph& model_;
  const ShapeCheck check_;
  Workshop& workshop_;
  Device& device_;
  const std::vector<Memory> states_;
  const Rewrite split_;
  const PlannerOptions options_;
  const size_t frames_that_capture_;
  const std::vector<bool> settles_a_shape_;  // By value.

  // Under the workshop's mutex.
  Buckets buckets_;
  Graph check_workspace_;
  bool compiled_any_ = false;

  std::mutex cache_mutex_;
  RecentlyUsed<Entry> cache_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_COMPILER_H_
