#ifndef BRAID_TESTS_CONTROL_FLOW_FIXTURE_H_
#define BRAID_TESTS_CONTROL_FLOW_FIXTURE_H_

#include <string>

#include "braid/braid.h"
#include "gtest/gtest.h"
#include "tests/support/helpers.h"

namespace braid::test {

// Runs on the first device of the back end that its parameter names.
class FlowTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    for (const DeviceInfo& device : ListDevices()) {
      if (device.available && device.name == Device()) return;
    }
    GTEST_SKIP() << "there is no " << Device();
  }

  static std::string Device() { return GetParam() + ":0"; }

  static Session Open(const Graph& graph, SessionOptions options = {}) {
    options.devices = Device();
    options.fallback = false;
    return Must(Session::Create(graph, options));
  }
};

}  // namespace braid::test

#endif  // BRAID_TESTS_CONTROL_FLOW_FIXTURE_H_
