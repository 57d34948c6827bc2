#ifndef BRAID_ENGINE_COMPILE_ENVELOPE_H_
#define BRAID_ENGINE_COMPILE_ENVELOPE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/device/device.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// An arrangement that the verifier has accepted with each access widened to all the bytes that its
// storage may have. A workload whose accesses lie within those has no conflict that was not
// ordered there, so one look at each access proves it safe.
class Envelope {
 public:
  // `arrangement` was made for `bound`.
  Envelope(Workload bound, std::shared_ptr<const Arrangement> arrangement, const Device& device);

  const std::shared_ptr<const Arrangement>& arrangement() const { return arrangement_; }

  // Whether the arrangement is proved safe for `actual`. If not, the verifier may still accept it.
  bool Holds(const Workload& actual) const;

  // The host memory that it holds, with its arrangement.
  int64_t bytes() const;

 private:
  enum class Rule : uint8_t {
    kWithin,  // Any bytes of the storage.
    kFills,   // All of them, so that every read finds its value.
    kExact,   // The storage has windows, and the access was verified as it is.
  };

  struct Access {
    int storage = 0;
    Rule rule = Rule::kWithin;
    bool donates = false;  // The task overwrites it, and so must work in place.
  };

  struct TaskBounds {
    Role role = Role::kCompute;
    Phase phase = Phase::kBody;
    uint32_t reads = 0;
    uint32_t writes = 0;
    bool communicates = false;
  };

  struct Room {
    BufferKind kind = BufferKind::kTemporary;
    bool on_host = false;
    int64_t bytes = 0;
  };

  const std::shared_ptr<const Arrangement> arrangement_;
  bool verified_ = false;
  std::vector<Room> rooms_;        // By storage.
  std::vector<TaskBounds> steps_;  // By task.
  std::vector<Access> accesses_;   // Each task's reads and then its writes.
  std::vector<Use> exact_;         // Those among them with kExact.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_ENVELOPE_H_
