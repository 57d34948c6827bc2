#ifndef BRAID_ENGINE_COMPILE_HOST_EVALUATOR_H_
#define BRAID_ENGINE_COMPILE_HOST_EVALUATOR_H_

#include <memory>
#include <utility>
#include <vector>

#include "engine/execute/executor.h"
#include "engine/lower/constant_store.h"
#include "engine/passes/passes.h"

namespace braid::engine {

// Folds constants with the kernels that would have computed them in a run. One thread at a time may
// call it.
class HostEvaluator {
 public:
  explicit HostEvaluator(std::shared_ptr<Device> cpu)
      : device_(std::move(cpu)), constants_(*device_), executor_(*device_, 1, std::nullopt) {}

  Device& device() const { return *device_; }

  // Valid for as long as this is.
  Evaluator AsFunction() {
    return [this](const Graph& graph, const Node& node) { return Evaluate(graph, node); };
  }

 private:
  absl::StatusOr<std::vector<Tensor>> Evaluate(const Graph& graph, const Node& node);

  const std::shared_ptr<Device> device_;
  ConstantStore constants_;
  Executor executor_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_HOST_EVALUATOR_H_
