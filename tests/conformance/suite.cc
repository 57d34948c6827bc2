#include "tests/conformance/suite.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"

namespace braid::conformance {
namespace {

int Seed() { return GTEST_FLAG_GET(random_seed); }

bool SameBits(Real a, Real b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

absl::Status Compare(const Array& actual, const Array& expected, const Tolerance& tolerance) {
  const Real computed = Epsilon(expected.dtype == kFloat64 ? kFloat64 : kFloat32);
  const Real stored = DTypeSize(expected.dtype) == 2 ? Epsilon(expected.dtype) : 0;
  const Real least = LeastNormal(expected.dtype);
  const bool exact = tolerance.ulps == 0 || !engine::IsFloat(expected.dtype);
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const Real got = actual.values[i];
    const Real wanted = expected.values[i];
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    const Real error = std::abs(got - wanted) - (tolerance.slack.empty() ? 0 : tolerance.slack[i]);
    // Kernels may flush what is near the least normal number to zero.
    const Real allowed = tolerance.ulps * computed * (std::abs(wanted) + tolerance.magnitude) +
                         stored * std::abs(wanted) +
                         (expected.dtype == kFloat16 ? stored : 2) * least;
    if (std::isfinite(wanted) && error <= (exact ? 0 : allowed)) continue;
    return absl::InternalError(absl::StrFormat("element %d is %.20Lg, not %.20Lg", i, got, wanted));
  }
  return absl::OkStatus();
}

absl::Status Check(engine::Device& device, const Launcher& launcher, const Call& call,
                   const Preparation& prepared, const std::vector<Array>& expected,
                   const Tolerance& tolerance, std::optional<engine::Fault> fault) {
  const auto run = [&](BoundCall::Options options) -> absl::StatusOr<std::vector<Array>> {
    options.launcher = &launcher;
    BRAID_ASSIGN_OR_RETURN(const auto bound, BoundCall::Bind(device, call, prepared, options));
    BRAID_RETURN_IF_ERROR(bound->Launch());
    BRAID_RETURN_IF_ERROR(bound->CheckBounds());
    if (bound->fault() != fault) return absl::InternalError("did not report the expected fault");
    return bound->Outputs();
  };
  const auto compare = [&](const std::vector<Array>& outputs) -> absl::Status {
    for (size_t i = 0; i < expected.size(); ++i) {
      const Tolerance own = i == 0 ? tolerance : Tolerance{tolerance.ulps, tolerance.magnitude};
      BRAID_RETURN_IF_ERROR(
          engine::Annotate(absl::StrCat("output ", i), Compare(outputs[i], expected[i], own)));
    }
    return absl::OkStatus();
  };
  BRAID_ASSIGN_OR_RETURN(const std::vector<Array> first, run({}));
  BRAID_RETURN_IF_ERROR(compare(first));

  std::vector<BoundCall::Options> others = {{.misalignment = 3}};
  for (int i = 0; i < std::ssize(prepared.inputs); ++i) {
    const Preparation::InputUse& use = prepared.inputs[i];
    if (use.in_place && use.desc.dtype == prepared.outputs[0].dtype &&
        use.desc.shape == prepared.outputs[0].shape && use.desc.SameLayout(prepared.outputs[0])) {
      others.push_back({.in_place_input = i});
    }
  }
  for (const BoundCall::Options& options : others) {
    BRAID_ASSIGN_OR_RETURN(const std::vector<Array> again, run(options));
    // Alignment may choose the algorithm of a device with memory of its own.
    if (options.misalignment != 0 && !device.shares_host_memory()) {
      BRAID_RETURN_IF_ERROR(engine::Annotate("unaligned", compare(again)));
      continue;
    }
    for (size_t i = 0; i < first.size(); ++i) {
      if (std::ranges::equal(first[i].values, again[i].values, SameBits)) continue;
      return absl::InternalError(options.in_place_input < 0 ? "differs when unaligned"
                                                            : "differs in place");
    }
  }
  return absl::OkStatus();
}

}  // namespace

Conformance::Conformance() : random_(Seed()), variations_(Seed()) {}

void Conformance::SetUp() {
  absl::StatusOr<std::unique_ptr<engine::Device>> device = GetParam().open();
  if (absl::IsUnavailable(device.status())) GTEST_SKIP() << device.status().message();
  ASSERT_TRUE(device.ok()) << device.status();
  device_ = *std::move(device);
  launcher_ = Launcher::Create(*device_).value();
}

testing::AssertionResult Conformance::Computes(Call call, const std::vector<Array>& expected,
                                               const Tolerance& tolerance,
                                               std::optional<engine::Fault> fault) {
  for (size_t i = call.outputs.size(); i < expected.size(); ++i) {
    call.outputs.push_back(engine::TensorDesc::RowMajor(expected[i].dtype, expected[i].shape));
  }
  const auto check = [&]() -> absl::Status {
    for (Random* vary : {static_cast<Random*>(nullptr), &variations_}) {
      BRAID_ASSIGN_OR_RETURN(const Preparation prepared, Prepare(*device_, call, vary));
      absl::Status status = Check(*device_, launcher_, call, prepared, expected, tolerance, fault);
      if (prepared.choices.empty()) return status;
      BRAID_RETURN_IF_ERROR(engine::Annotate("with" + prepared.choices, status));
    }
    return absl::OkStatus();
  };
  const absl::Status status = check();
  if (status.ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << call.Describe() << ": " << status.message() << " (seed " << Seed() << ")";
}

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(Subjects()),
                         testing::PrintToStringParamName());

}  // namespace braid::conformance
