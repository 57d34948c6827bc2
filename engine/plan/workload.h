// What the planner is given, and what it decides.

#ifndef BRAID_ENGINE_PLAN_WORKLOAD_H_
#define BRAID_ENGINE_PLAN_WORKLOAD_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/plan/plan.h"

namespace braid::engine {

// The bytes of one value, and of all views of it, or one task's scratch. One task writes it,
// or several write parts of it that share no byte. Only a state is read before it is written.
struct Storage {
  std::string name;
  BufferKind kind = BufferKind::kTemporary;
  int64_t bytes = 0;
  bool on_host = false;  // For a fallback step. Such temporaries have their own arena.
};

struct Use {
  int storage = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
  int64_t count = 1;  // Of such runs of bytes, which start `stride` apart.
  int64_t stride = 0;

  bool operator==(const Use&) const = default;
};

// Every task follows all those of earlier phases. Only the body's tasks run side by side.
enum class Phase {
  kUpload,
  kBody,  // On a GPU it touches only those of the caller's tensors that have a Layout.
  kDownload,
  kCommit,  // Overwrites state.
};

struct Task {
  std::string name = {};
  std::string op = {};
  Role role = Role::kCompute;
  double flops = 0;
  double bytes_moved = 0;
  std::vector<Use> reads = {};
  std::vector<Use> writes = {};
  // Storages that the task reads, whose bytes its first write may take.
  std::vector<int> in_place = {};
  Phase phase = Phase::kBody;
  // Such tasks keep their order, which is the same on every rank.
  std::optional<Collective> collective = {};
  // For a floating-point matmul, convolution or attention, the bits of an element. Otherwise 0.
  int matmul_bits = 0;
};

struct Workload {
  std::vector<Storage> storages;
  std::vector<Task> tasks;  // By phase, in an order in which one stream could run them.
  Share share = {};
};

// For each task, the tasks that must complete before it starts.
using Edges = std::vector<std::vector<int>>;

// Whether what was decided for `bound` serves `actual` too: the same tasks, on storages no larger.
bool Covers(const Workload& bound, const Workload& actual);

struct Schedule {
  std::vector<Role> streams;
  std::vector<int> stream_of;  // By task.
  std::vector<int> order;      // The tasks, each after those that it depends on.
};

struct Placement {
  std::vector<int64_t> offsets;  // In its arena, by storage. Only temporaries have one.
  int64_t arena_bytes = 0;
  int64_t host_arena_bytes = 0;
};

struct Arrangement {
  Schedule schedule;
  Placement placement;
  Edges waits;  // Only those that no stream's order and no other wait implies.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_WORKLOAD_H_
