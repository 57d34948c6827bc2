// An operator that holds a run up for as long as a test likes.

#ifndef BRAID_TESTS_PROCESSES_GATE_H_
#define BRAID_TESTS_PROCESSES_GATE_H_

#include <algorithm>
#include <atomic>
#include <latch>
#include <string>
#include <utility>
#include <vector>

#include "braid/braid.h"
#include "tests/support/helpers.h"

namespace braid::test {

// Its operator copies its float input. While the gate is shut, a launch on a negative first element
// waits, as does the preparing of a kernel for kHeldExtent elements.
class Gate {
 public:
  static constexpr int64_t kHeldExtent = 3;

  explicit Gate(std::string op = "test.Gate") : op_(std::move(op)) {}

  Value Apply(GraphBuilder& g, Value x) {
    const auto prepare = [this](const std::vector<ValueInfo>& inputs,
                                const Attributes& /*attributes*/) -> StatusOr<PreparedKernel> {
      const int64_t count = inputs[0].shape->front().extent().value();
      if (count == kHeldExtent) Pass();
      return PreparedKernel{[this, count](const KernelCall& call) {
        const auto* in = static_cast<const float*>(call.inputs[0]);
        if (in[0] < 0) Pass();
        std::copy_n(in, count, static_cast<float*>(call.outputs[0]));
        return Status();
      }};
    };
    g.Register({.name = op_,
                .infer = [](const std::vector<ValueInfo>& inputs, const Attributes& /*attributes*/)
                    -> StatusOr<std::vector<ValueInfo>> { return inputs; },
                .cpu = prepare});
    return g.Op(op_, {x});
  }

  bool reached() const { return reached_; }
  void AwaitArrival() const { reached_.wait(false); }
  void Open() { opened_.count_down(); }

 private:
  void Pass() {
    reached_ = true;
    reached_.notify_all();
    opened_.wait();
  }

  const std::string op_;
  std::atomic<bool> reached_ = false;
  std::latch opened_{1};
};

inline TensorMap Repeated(int64_t count, float value) {
  return {{"x", Floats({count}, std::vector(count, value))}};
}

}  // namespace braid::test

#endif  // BRAID_TESTS_PROCESSES_GATE_H_
