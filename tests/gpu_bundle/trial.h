#ifndef BRAID_TESTS_GPU_BUNDLE_TRIAL_H_
#define BRAID_TESTS_GPU_BUNDLE_TRIAL_H_

#include <memory>
#include <utility>
#include <vector>

#include "braid/braid.h"

namespace braid::bundle {

// A warm session whose inputs and outputs lie in its own device's memory, as PyTorch's would. A GPU
// must be the calling thread's current one. For one thread.
class Trial {
 public:
  // `inputs` are row-major host tensors.
  static StatusOr<Trial> WarmUp(Session session, const TensorMap& inputs);

  // Times runs for this long, and at least one. Each lasts until the outputs can be read.
  Status Time(double ms);

  // Host copies of what the timed runs wrote. The warm-up wrote elsewhere.
  StatusOr<TensorMap> Outputs() const;

  const std::vector<double>& run_ms() const { return run_ms_; }
  int streams() const { return streams_; }

 private:
  explicit Trial(Session session) : session_(std::move(session)) {}

  // Copies of host tensors, where the session runs.
  StatusOr<TensorMap> Place(const TensorMap& tensors);

  std::vector<std::shared_ptr<void>> memory_;
  Session session_;
  TensorMap inputs_;
  TensorMap outputs_;
  int streams_ = 0;
  std::vector<double> run_ms_;
};

}  // namespace braid::bundle

#endif  // BRAID_TESTS_GPU_BUNDLE_TRIAL_H_
