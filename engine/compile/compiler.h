#ifndef BRAID_ENGINE_COMPILE_COMPILER_H_
#define BRAID_ENGINE_COMPILE_COMPILER_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "braid/session.h"
#include "engine/compile/buckets.h"
#include "engine/compile/compile_context.h"
#include "engine/compile/specialization.h"
#include "engine/execute/executable.h"
#include "engine/lower/lower.h"
#include "engine/plan/planner.h"

namespace braid::engine {

// Makes and keeps an executable for each set of input shapes and layouts. Any thread may call it,
// and a run whose shapes are known never waits for another's compilation.
//
// The segment is rewritten once for all the shapes that keep the same guards. A new shape then
// prepares again the steps whose extents have changed. The first is scheduled and placed exactly,
// and later ones share what was decided for their bucket.
class Compiler {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const Executable>>;

  // `model` is a segment of a rewritten model. It and the compile context must outlive this.
  Compiler(const Graph& model, Graph source, std::vector<Memory> states, CompileContext& context,
           const SegmentRole& role);
  Compiler(const Compiler&) = delete;
  ~Compiler();

  const SegmentRole& role() const { return role_; }

  // These take tensors of the right types, one for each of the model's inputs. Known returns null
  // where For may have to compile, and allocates nothing.
  std::shared_ptr<const Executable> Known(std::span<const Tensor> inputs, const Layouts& layouts);
  Result For(std::span<const Tensor> inputs, const Layouts& layouts, RunRequest& request);
  Result ForShapes(const ShapeMap& shapes);
  // The same, but the shapes' bucket is planned too, and is never dropped.
  Result ForBucketOf(const ShapeMap& shapes);

 private:
  using Key = std::vector<InputShape>;

  // A run's shapes may never come again. Those that the user prepares will. With kNone the
  // program lasts until the next is compiled.
  enum class Keeping { kNone, kOnTrial, kProgram, kBucket };

  // Of the context's cache.
  struct Entry {
    Key key;
    Layouts layouts;
    std::optional<Executable> executable = {};  // None if the next has been made of it.
    std::atomic<bool> is_latest = true;
    std::atomic<bool> came_again = false;  // After other shapes.
  };

  template <class Input>
  ShapeCache::Key CacheKey(std::span<const Input> inputs) const;
  template <class Input>
  std::shared_ptr<Entry> Find(std::span<const Input> inputs, const Layouts& layouts);
  static std::shared_ptr<const Executable> ExecutableOf(const std::shared_ptr<Entry>& entry);
  absl::StatusOr<Key> KeyOf(const ShapeMap& shapes) const;
  Result FindOrCompile(Key key, const Layouts& layouts, RunRequest& request, Keeping keeping);

  // These need the compile context's mutex.
  Result Compile(Key key, const Layouts& layouts, Keeping keeping);
  void Keep(const std::shared_ptr<Entry>& entry, int64_t constant_bytes, Keeping keeping);
  absl::StatusOr<std::shared_ptr<Specialization>> Specialized(const Key& key);
  absl::StatusOr<Program> Revised(const Key& key, const Layouts& layouts);
  Program TakeLatest();
  absl::StatusOr<Program> LowerGraph(const Graph& graph, const Layouts& layouts,
                                     std::unique_ptr<ProgramReviser>* reviser);
  absl::StatusOr<Executable> Arranged(const Key& key, const Layouts& layouts, Program program,
                                      bool keeps_bucket);
  absl::StatusOr<std::shared_ptr<const Arrangement>> BuildPlan(const Workload& workload);

  const Graph& model_;
  const Graph source_;
  const SegmentRole role_;
  CompileContext& context_;
  Device& device_;
  const std::vector<Memory> states_;
  const PlannerOptions options_;
  const size_t frames_that_capture_;
  const std::vector<bool> settles_a_shape_;  // By value.

  // Under the compile context's mutex.
  Buckets buckets_;
  bool shapes_vary_ = false;  // Whether the next shapes to compile will not be the only ones.
  std::list<std::weak_ptr<Specialization>> specializations_;  // The most recently used first.
  std::shared_ptr<Specialization> current_;                   // Of the latest program,
  std::unique_ptr<ProgramReviser> reviser_;                   // which this can bring up to date.
  std::shared_ptr<Entry> latest_;                             // It keeps the packed weights.
  Buckets::Shared envelope_;                                  // The last that served,
  Key enveloped_;                                             // and for what.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_COMPILER_H_
