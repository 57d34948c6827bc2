#ifndef BRAID_TESTS_GENERATION_SUITE_H_
#define BRAID_TESTS_GENERATION_SUITE_H_

#include <gtest/gtest.h>

namespace braid::test {

struct GenerationTarget {
  const char* device = nullptr;
  // Called before and after each test, unless it skips for want of the device.
  void (*before)() = [] {};
  void (*after)() = [] {};
};

// Caches that grow in place, and other slices of a device's tensors.
class GenerationTest : public testing::TestWithParam<GenerationTarget> {
 protected:
  void SetUp() override;
  void TearDown() override;
};

}  // namespace braid::test

#endif  // BRAID_TESTS_GENERATION_SUITE_H_
