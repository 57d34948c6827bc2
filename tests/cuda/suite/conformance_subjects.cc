// Runs the conformance suite on cuda:0.

#include <gtest/gtest.h>

#include <string_view>
#include <utility>
#include <vector>

#include "kernels/cuda/backend.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

// How the name of a case begins, and the operator that it needs.
constexpr std::pair<std::string_view, std::string_view> kNeeds[] = {
    {"Convolution", "Conv"}, {"Gather", "Gather"}, {"LocalResponseNormalization", "LRN"},
    {"Pooling", "MaxPool"},  {"Range", "Range"},   {"Reductions", "ReduceSum"},
};

absl::StatusOr<std::unique_ptr<engine::Device>> Open() {
  BRAID_ASSIGN_OR_RETURN(auto device, cuda::CudaBackend().open(0, {}));
  const std::string_view test = testing::UnitTest::GetInstance()->current_test_info()->name();
  for (const auto& [prefix, op] : kNeeds) {
    if (test.starts_with(prefix) && !device->Implements(op)) {
      return absl::UnavailableError(absl::StrCat("CUDA has no kernel for ", op));
    }
  }
  if (test.starts_with("MatMul")) {
    return absl::UnavailableError(
        "the suite wants the same bits at any alignment, and the choice of a product's kernel "
        "depends on it: MatMulTest checks the values at both");
  }
  return device;
}

}  // namespace

std::vector<Subject> Subjects() { return {{"cuda", Open}}; }

}  // namespace braid::conformance
