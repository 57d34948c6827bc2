#ifndef BRAID_ENGINE_CONTROL_HOST_PROGRAM_H_
#define BRAID_ENGINE_CONTROL_HOST_PROGRAM_H_

#include <memory>
#include <span>
#include <vector>

#include "engine/control/segment_runner.h"
#include "engine/passes/partition/segments.h"

namespace braid::engine {

// One piece of a host program: a segment, or a node that the host runs.
class HostOp {
 public:
  virtual ~HostOp() = default;

  // By input, whether it reads the elements on the host.
  virtual std::vector<bool> ReadsOnHost() const = 0;

  // An omitted input has no value. The inputs that ReadsOnHost marks are row-major host tensors.
  virtual absl::StatusOr<std::vector<Tensor>> Run(std::vector<Tensor> inputs,
                                                  const RunContext& run_context) const = 0;
};

// Runs the pieces of a graph in order, from the calling thread. Any number of threads may call it
// at once.
class HostProgram {
 public:
  // The pieces are those of `graph`, and `states` holds the memory of its states. The `results`
  // that `to_host` marks come back as row-major host tensors. The segment runner must outlive this.
  HostProgram(const Graph& graph, std::vector<Piece> pieces, std::vector<ValueId> results,
              std::vector<bool> to_host, const std::vector<Memory>& states, SegmentRunner& runner);
  // For a body, whose results are its outputs.
  HostProgram(const Graph& body, std::vector<bool> to_host, SegmentRunner& runner);

  // By input, whether some piece reads the elements on the host.
  const std::vector<bool>& ReadsOnHost() const { return reads_on_host_; }

  // A result may be an input or a constant, so nothing may write to one.
  absl::StatusOr<std::vector<Tensor>> Run(std::span<const Tensor> inputs,
                                          const RunContext& run_context) const;

 private:
  // These number only the values that pass between pieces.
  using Slot = int;
  static constexpr Slot kNoSlot = -1;

  struct Call {
    std::unique_ptr<HostOp> op;
    std::vector<Slot> inputs = {};
    std::vector<bool> on_host = {};  // By input.
    std::vector<Slot> outputs = {};
    std::vector<Slot> last_used = {};
  };

  absl::StatusOr<std::vector<Tensor>> Fetch(std::vector<Tensor>& values,
                                            const std::vector<Slot>& slots,
                                            const std::vector<bool>& on_host,
                                            const RunContext& run_context) const;

  SegmentRunner& runner_;
  std::vector<Tensor> constants_;  // By slot.
  std::vector<Slot> inputs_;
  std::vector<bool> reads_on_host_;
  std::vector<Call> calls_;
  std::vector<Slot> results_;
  std::vector<bool> to_host_;
};

// By input of a segment, whether its elements settle a shape.
std::vector<bool> KeyInputs(const Graph& segment);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CONTROL_HOST_PROGRAM_H_
