#ifndef BRAID_TESTS_CUDA_FIXTURE_H_
#define BRAID_TESTS_CUDA_FIXTURE_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/device/device.h"
#include "tests/conformance/array.h"
#include "tests/conformance/call.h"

#define ASSERT_OK(expression) ASSERT_EQ(expression, absl::OkStatus())

namespace braid::cuda::test {

using conformance::Array;
using conformance::Call;
using conformance::Input;
using conformance::Preparation;
using conformance::Real;
using engine::Shape;

// The value, or an exception that fails the test.
template <class T>
T Must(absl::StatusOr<T> result) {
  return std::move(result).value();
}

// A node with one input, and an output of the same type and shape.
Call UnaryCall(const char* op, const Input& x, Attributes attributes = {});

inline engine::Region RegionAt(std::byte* data, int64_t bytes) {
  return {data, data, data + bytes};
}

// Opens the target's first device, or skips with the reason that there is none.
class CudaTest : public testing::Test {
 protected:
  CudaTest();
  void SetUp() override;
  void TearDown() override;

  engine::Device& device() { return *device_; }
  engine::Context& context() { return *launcher_.context; }
  absl::Status Drain(const std::vector<engine::Context*>& contexts);

  // Row-major. Floats lie within [-1, 1].
  Input Random(const Shape& shape, DType dtype = kFloat32);

  // The first output. Fails if the kernel wrote anywhere but there and in its scratch.
  absl::StatusOr<Array> Compute(const Call& call, conformance::BoundCall::Options options = {});

  engine::Memory Zeros(int64_t bytes);

  // Uploads x on a copy stream, negates it on a compute stream, and downloads the result on the
  // first. Returns whether -x arrived. Without `wait`, the compute stream does not wait for x.
  bool Relay(bool wait);

  conformance::Random random_;  // Seeded by --gtest_random_seed, if that is given.

 private:
  testing::ScopedTrace seed_trace_;
  std::unique_ptr<engine::Device> device_;
  conformance::Launcher launcher_;
};

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_FIXTURE_H_
