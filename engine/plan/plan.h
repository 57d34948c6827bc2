#ifndef BRAID_ENGINE_PLAN_PLAN_H_
#define BRAID_ENGINE_PLAN_PLAN_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/collective.h"
#include "engine/core/place.h"

namespace braid::engine {

enum class BufferKind { kTemporary, kInput, kOutput, kConstant, kState };

inline constexpr std::array<std::string_view, 5> kBufferKindNames = {"temporary", "input", "output",
                                                                     "constant", "state"};

// Every decision about a run, as plain data. Streams, buffers and steps refer to one another by
// position; their ids are only what a file or an error calls them.
struct Plan {
  struct Stream {
    std::string device;
    Role role = Role::kCompute;
    int rank = 0;
  };

  struct Buffer {
    int64_t id = 0;
    std::string device;
    BufferKind kind = BufferKind::kTemporary;
    int64_t bytes = 0;
    int rank = 0;
  };

  struct Repeat {
    int64_t count = 1;
    int64_t stride = 0;
  };

  // Bytes of a buffer that hold a value.
  struct Range {
    std::string value;
    int buffer = 0;
    int64_t offset = 0;
    int64_t bytes = 0;
    std::vector<Repeat> repeat = {};
  };

  struct Step {
    int64_t id = 0;
    int stream = 0;
    std::string op = {};
    std::vector<int> waits = {};
    std::vector<Range> reads = {};
    std::vector<Range> writes = {};  // Scratch too.
    std::string name = {};           // Of the node.
    double predicted_ns = 0;
    std::optional<Collective> collective = {};
    std::string description = {};  // With the shapes, for people. A saved plan has none.
  };

  // What was done with a weight when the model was spread over the ranks.
  struct Split {
    std::string value;
    std::string how;  // Such as "by columns" or "replicated: ..." with the reason.
  };

  int ranks = 1;  // In all. The plan may hold the streams of only some.
  std::vector<Split> splits = {};

  std::vector<Stream> streams;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;  // In an order in which they could run.

  // These two are for a plan that the planner made. Its first buffer is its device's arena.
  int64_t ArenaBytes() const { return buffers[0].bytes; }

  int ComputeStreams() const {
    int count = 0;
    for (const Stream& stream : streams) {
      if (stream.role == Role::kCompute && stream.device == buffers[0].device &&
          stream.rank == buffers[0].rank) {
        ++count;
      }
    }
    return count;
  }
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_PLAN_H_
