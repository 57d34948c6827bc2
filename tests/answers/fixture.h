#ifndef BRAID_TESTS_ANSWERS_FIXTURE_H_
#define BRAID_TESTS_ANSWERS_FIXTURE_H_

#include <algorithm>
#include <string>
#include <string_view>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"

namespace braid::test {

// The parameter is a kind of device.
class AnswerTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!Has(Device())) GTEST_SKIP() << "there is no " << Device();
  }

  static bool Has(const std::string& name) {
    return std::ranges::any_of(ListDevices(), [&](const DeviceInfo& device) {
      return device.available && device.name == name;
    });
  }

  static std::string Device(int index = 0) { return GetParam() + ":" + std::to_string(index); }

  // From ONNX's text syntax.
  static Graph Load(std::string_view text) { return Must(ParseOnnx(fixtures::ModelBytes(text))); }

  static Session Open(const Graph& graph, SessionOptions options = {}) {
    if (options.devices.empty()) options.devices = Device();
    options.fallback = false;
    return Must(Session::Create(graph, options));
  }
};

}  // namespace braid::test

#endif  // BRAID_TESTS_ANSWERS_FIXTURE_H_
