// The fixture of the conformance suite.

#ifndef BRAID_TESTS_CONFORMANCE_SUITE_H_
#define BRAID_TESTS_CONFORMANCE_SUITE_H_

#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "engine/device/device.h"
#include "gtest/gtest.h"  // IWYU pragma: export
#include "tests/conformance/array.h"
#include "tests/conformance/call.h"

namespace braid::conformance {

// A device to test. Where opening it fails with kUnavailable, the tests are skipped.
struct Subject {
  friend void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

  std::string name;
  std::function<absl::StatusOr<std::unique_ptr<engine::Device>>()> open;
};

// Each test binary defines this for its back end.
std::vector<Subject> Subjects();

// A float may be off by `ulps` * epsilon * (|expected| + `magnitude`), with the epsilon of the type
// that it is computed in, and by one more rounding if it is stored in 16 bits. `magnitude` is the
// size of the terms that may have cancelled. No `ulps` means exact, as other types always are.
struct Tolerance {
  Real ulps = 0;
  Real magnitude = 0;
  // If given, how much more each element of the first output may be off, whatever its type.
  std::span<const Real> slack = {};
};

struct QuantizedCase;

class Conformance : public testing::TestWithParam<Subject> {
 protected:
  Conformance();
  void SetUp() override;

  // Whether the kernel gives `expected`, which settles the outputs' types and shapes unless `call`
  // does. It must also stay in bounds, report `fault` and no other, and give the same bits in
  // each input that it offers to overwrite. With unaligned operands it must be as right, and give
  // the same bits too if the device shares host memory. All that holds again with other knobs, and
  // with gaps in the result, if the kernel offers them.
  testing::AssertionResult Computes(Call call, const std::vector<Array>& expected,
                                    const Tolerance& tolerance = {},
                                    std::optional<engine::Fault> fault = std::nullopt);

  // Whether the device keeps the case's node whole, and computes it. See quantized.h.
  testing::AssertionResult Keeps(const QuantizedCase& made);

  Input Anyhow(Array array) { return Input::Anyhow(std::move(array), random_); }

  Random random_;  // Seeded by --gtest_random_seed if that is given. A failure prints the seed.
  std::unique_ptr<engine::Device> device_;
  Launcher launcher_;  // Goes before the device.

 private:
  Random variations_;
};

}  // namespace braid::conformance

#endif  // BRAID_TESTS_CONFORMANCE_SUITE_H_
