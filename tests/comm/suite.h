// The conformance suite of transports, and what a transport supplies to it.

#ifndef BRAID_TESTS_COMM_SUITE_H_
#define BRAID_TESTS_COMM_SUITE_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/device/communicator.h"

namespace braid::test {

using Bytes = std::vector<std::byte>;

// One rank, with the memory and the stream that its communicator works on. The suite drives each
// from a thread of its own, which is not the one that made it.
class Rank {
 public:
  virtual ~Rank() = default;

  virtual engine::Communicator& communicator() = 0;
  virtual engine::Context& context() = 0;
  // New memory that holds these bytes. The suite uploads and frees only while no collective is
  // under way in this process, since either may wait for a whole GPU.
  virtual engine::Memory Upload(std::span<const std::byte> bytes) = 0;
  // Likewise.
  virtual Bytes Download(const std::byte* memory, size_t size) = 0;
  // Waits for the stream. The suite calls it after Await, whatever that returned.
  virtual absl::Status Drain() = 0;
};

// The ranks of a group that this process holds.
using Group = std::vector<std::unique_ptr<Rank>>;

struct Transport {
  // The numbers of ranks to try. Tests that need several use the largest, or are skipped.
  std::vector<int> sizes;
  // Throws on failure. Every process makes the same calls.
  std::function<Group(int ranks, engine::Timeout)> create;
  // Returns once every process has called it, whatever has become of the groups.
  std::function<void()> meet = [] {};
  // A mean of float32 or float64 scales each term first, and so rounds more often.
  bool scales_terms = false;
  // An Abort ends the waits of other ranks, which need not time out, and they learn its reason.
  bool spreads_aborts = true;
  // Ranks that issue different collectives are told so.
  bool detects_mismatches = true;
};

// Each test binary defines this.
Transport TransportUnderTest();

// For a transport on host memory. `communicator` may keep its owner alive.
std::unique_ptr<Rank> HostRank(std::shared_ptr<engine::Communicator> communicator);

// The rest serves the tests.

// Longer than any test takes.
inline constexpr engine::Timeout kPatient(120);

// Calls `work` for every rank at once, and waits.
void OnEveryRank(const Group& group, const std::function<void(Rank&, engine::Share)>& work);

// Launch, Await and Drain. The first failure counts.
absl::Status Complete(Rank& rank, const engine::Collective& collective, const std::byte* in,
                      std::byte* out);

}  // namespace braid::test

#endif  // BRAID_TESTS_COMM_SUITE_H_
