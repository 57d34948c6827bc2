#ifndef BRAID_ENGINE_COMPILE_SEGMENT_H_
#define BRAID_ENGINE_COMPILE_SEGMENT_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/compile/compiler.h"
#include "engine/execute/binding.h"
#include "engine/execute/executor.h"

namespace braid::engine {

// A run that holds its frame.
struct ActiveRun {
  FramePool::Lease frame = {};
  std::shared_ptr<const Executable> executable = nullptr;
  SegmentRole role = {};
};

// A graph that has one plan for each set of inputs, with those plans. Most models are one segment.
// Any number of threads may call it at once.
class Segment {
 public:
  using Allocator = absl::FunctionRef<absl::StatusOr<TensorMap>(const Program&)>;

  // `model` has been through RewriteModel, `source` is for ShapeProgram::Create, and `states` holds
  // the memory of its states. The compile context and the executor must outlive this.
  Segment(Graph model, Graph source, std::vector<Memory> states, CompileContext& context,
          Executor& executor, const SegmentRole& role = {});

  const Graph& model() const { return model_; }

  // The result must not outlive the compile context.
  Compiler::Result Compile(const TensorMap& inputs);
  Compiler::Result CompileForShapes(const ShapeMap& shapes) { return compiler_.ForShapes(shapes); }
  // Plans these shapes, or their whole bucket, and reserves the memory of one run.
  absl::Status Warmup(const ShapeMap& shapes, bool for_bucket);

  // With `allocated`, the outputs are made there unless it has them, and `outputs` must refer to
  // the same map.
  absl::StatusOr<ActiveRun> Bind(const TensorMap& inputs, uint64_t draw_counter,
                                 const TensorMap& outputs, TensorMap* allocated,
                                 RunRequest& request, Allocator allocate = AllocateOutputs);

 private:
  const Graph model_;
  const Signature signature_;
  Compiler compiler_;
  Executor& executor_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_SEGMENT_H_
