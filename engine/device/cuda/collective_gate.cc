#include "engine/device/cuda/collective_gate.h"

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"

namespace braid::cuda {
namespace {

using Seconds = std::chrono::duration<double>;

struct GpuTurn {
  std::span<const int> devices;
  Seconds timeout;
  bool begun = false;
};

// A blocking call waits only for turns that have begun, so its holder may take any lock, or a
// second scope. A turn also lets the calls that are waiting go first, so that neither side starves.
struct Gate {
  static Gate& Get() {
    static absl::NoDestructor<Gate> gate;
    return *gate;
  }

  bool HasTurn() const { return std::ranges::any_of(turns, &GpuTurn::begun); }

  auto Find(std::span<const int> devices) {
    return std::ranges::find(turns, devices.data(),
                             [](const GpuTurn& turn) { return turn.devices.data(); });
  }

  bool MayBegin(std::span<const int> devices) {
    const auto conflicts = [&](const GpuTurn& earlier) {
      return std::ranges::find_first_of(earlier.devices, devices) != earlier.devices.end();
    };
    return calls == 0 && releases.empty() && std::none_of(turns.begin(), Find(devices), conflicts);
  }

  // Makes calls that count among `calls`, without the lock.
  void Release(std::unique_lock<std::mutex>& lock) {
    std::vector<std::function<void()>> due = std::exchange(releases, {});
    ++calls;
    lock.unlock();
    for (const std::function<void()>& release : due) release();
    due.clear();
    lock.lock();
    --calls;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<GpuTurn> turns;  // In the order in which they came.
  int64_t calls = 0;           // Waiting or under way.
  std::vector<std::function<void()>> releases;
};

}  // namespace

BlockingCallScope::BlockingCallScope() {
  Gate& gate = Gate::Get();
  std::unique_lock lock(gate.mutex);
  ++gate.calls;
  Seconds longest(0);
  for (const GpuTurn& turn : gate.turns) {
    if (turn.begun) longest = std::max(longest, turn.timeout);
  }
  // The margin is for aborting a run that has timed out.
  if (!gate.changed.wait_for(lock, 2 * longest + Seconds(1), [&] { return !gate.HasTurn(); })) {
    status_ = absl::DeadlineExceededError(
        "timed out waiting for a run with NCCL collectives to end: its steps must not allocate GPU "
        "memory, plan, or wait for a thread that does");
  }
}

BlockingCallScope::~BlockingCallScope() {
  Gate& gate = Gate::Get();
  const std::scoped_lock lock(gate.mutex);
  if (--gate.calls == 0) gate.changed.notify_all();
}

void ReleaseBetweenTurns(std::function<void()> release) {
  Gate& gate = Gate::Get();
  std::unique_lock lock(gate.mutex);
  gate.releases.push_back(std::move(release));
  if (!gate.HasTurn()) gate.Release(lock);
}

bool TryBeginTurn(std::span<const int> devices, Seconds patience, Seconds timeout) {
  Gate& gate = Gate::Get();
  std::unique_lock lock(gate.mutex);
  gate.turns.push_back({devices, timeout});
  if (gate.changed.wait_for(lock, patience, [&] { return gate.MayBegin(devices); })) {
    gate.Find(devices)->begun = true;
    return true;
  }
  gate.turns.erase(gate.Find(devices));
  gate.changed.notify_all();
  return false;
}

void EndTurn(std::span<const int> devices) {
  Gate& gate = Gate::Get();
  std::unique_lock lock(gate.mutex);
  gate.turns.erase(gate.Find(devices));
  gate.changed.notify_all();
  if (!gate.HasTurn() && !gate.releases.empty()) gate.Release(lock);
}

}  // namespace braid::cuda
