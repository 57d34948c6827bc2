// Runs one kernel at a time on the target's first device, as a plan would.

#ifndef BRAID_TESTS_CUDA_FIXTURE_H_
#define BRAID_TESTS_CUDA_FIXTURE_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "engine/device/device.h"
#include "tests/cuda/array.h"

#define ASSERT_OK(expression) ASSERT_EQ(expression, absl::OkStatus())

namespace braid::cuda::test {

// One node, as inference leaves it.
struct Call {
  std::string op;
  std::vector<Array> inputs;
  std::vector<engine::TensorDesc> outputs;
  Attributes attributes = {};
  bool in_place = false;  // Lays output 0 over input 0, which the kernel must allow.
};

struct Prepared {
  std::unique_ptr<engine::Kernel> kernel;
  Call call;  // With the layouts that the kernel settled.
  std::vector<bool> ignored;
  int copies = 0;  // Inputs that had to be made dense.
  int64_t scratch_bytes = 0;
};

struct Outcome {
  std::vector<Array> outputs;
  uint32_t error_word = 0;
};

inline constexpr uint32_t kStep = 7;  // What every launch reports its faults as.

engine::TensorDesc Desc(DType dtype, const Shape& shape);

// The value, or an exception that fails the test.
template <class T>
T Must(absl::StatusOr<T> result) {
  return std::move(result).value();
}

// Skips, with the reason, where the target has no device.
class CudaTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  engine::Device& device() { return *device_; }
  engine::Context& context() { return *context_; }
  absl::Status Drain(const std::vector<engine::Context*>& contexts);

  Array Random(DType dtype, const Shape& shape, double low = -1, double high = 1);
  // Random elements under a random layout: permuted, reversed, with gaps or off alignment.
  Array RandomView(DType dtype, const Shape& shape);
  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  absl::StatusOr<Prepared> Prepare(Call call);
  // Also fails if a byte changed that is neither an output's element nor scratch.
  absl::StatusOr<Outcome> Launch(const Prepared& prepared);
  // The first output of a call that must succeed with no fault.
  Array Compute(Call call);

  engine::Memory ToDevice(const std::vector<std::byte>& bytes);
  std::vector<std::byte> FromDevice(const std::byte* data, int64_t count);

 private:
  std::mt19937_64 random_;
  std::unique_ptr<testing::ScopedTrace> seed_trace_;
  std::unique_ptr<engine::Device> device_;
  std::unique_ptr<engine::Context> context_;
};

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_FIXTURE_H_
