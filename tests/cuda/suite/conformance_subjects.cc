// Runs the conformance suite on cuda:0.

#include <gtest/gtest.h>

#include <string_view>
#include <vector>

#include "kernels/cuda/backend.h"
#include "tests/conformance/suite.h"
#include "tests/support/has_kernel.h"

namespace braid::conformance {
namespace {

absl::StatusOr<std::unique_ptr<engine::Device>> Open() {
  BRAID_ASSIGN_OR_RETURN(auto device, cuda::CudaBackend().open(0, {}));
  const std::string_view test = testing::UnitTest::GetInstance()->current_test_info()->name();
  if (test.starts_with("Convolution") && !braid::test::HasKernel(*device, "Conv")) {
    return absl::UnavailableError("Conv needs cuDNN");
  }
  return device;
}

}  // namespace

std::vector<Subject> Subjects() { return {{"cuda", Open}}; }

}  // namespace braid::conformance
