// Runs one node through a session, on the device that BRAID_TEST_DEVICE names or else the CPU.

#ifndef BRAID_TESTS_OPERATORS_RUNNER_H_
#define BRAID_TESTS_OPERATORS_RUNNER_H_

#include <optional>
#include <string>
#include <vector>

#include "braid/graph.h"
#include "braid/session.h"
#include "gtest/gtest.h"
#include "tests/conformance/array.h"

namespace braid::test {

using conformance::Array;
using conformance::Real;
using engine::Shape;

// What the graph says of the node's inputs.
enum class Told { kValues, kNumbers, kSymbols, kTypes };
inline constexpr Told kEveryTelling[] = {Told::kValues, Told::kNumbers, Told::kSymbols,
                                         Told::kTypes};

struct NodeCall {
  std::string op;
  std::vector<std::optional<Array>> inputs;
  Attributes attributes = {};
};

StatusOr<Session> OpenSession(const Graph& graph);

// The first failure of building, compiling or running, or else the outputs.
StatusOr<std::vector<Array>> RunNode(const NodeCall& call, int outputs, Told told);

// Whether no element differs by more than `tolerance`. NaNs equal each other.
testing::AssertionResult Matches(const Array& actual, const Array& expected, Real tolerance = 0);
// Whether the outputs match these, however much the graph is told.
testing::AssertionResult Gives(const NodeCall& call, const std::vector<Array>& expected,
                               Real tolerance = 0);
// Whether the node fails with this in its message, however much the graph is told.
testing::AssertionResult IsRefused(const NodeCall& call, std::string_view text);

}  // namespace braid::test

#endif  // BRAID_TESTS_OPERATORS_RUNNER_H_
