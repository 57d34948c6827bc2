#ifndef BRAID_TESTS_SUPPORT_HOSTILE_DEVICE_H_
#define BRAID_TESTS_SUPPORT_HOSTILE_DEVICE_H_

#include <cstdint>
#include <memory>

#include "engine/device/device.h"

namespace braid::test {

// A device that gives a plan no more order than it asked for. It computes with the CPU's kernels.
//
// - Nothing runs before Synchronize. Then a seed picks the order, among all that the waits allow,
//   and favors orders in which some streams fall as far behind as they can.
// - A step has a start and an end, and other streams go on between them. At the start it fouls its
//   outputs and claims its scratch. At the end it reads and computes, and its results are fouled if
//   anything has touched that scratch.
// - Arena bytes turn to NaN as soon as the last step that was queued to read them has ended.
//
// It serves one run at a time.
std::unique_ptr<engine::Device> CreateHostileDevice(uint64_t seed);

}  // namespace braid::test

#endif  // BRAID_TESTS_SUPPORT_HOSTILE_DEVICE_H_
