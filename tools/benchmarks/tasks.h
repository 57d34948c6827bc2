// The kinds of work that `tools/models/run bench` times. tools/models/bench/job.py describes them,
// and workers/tasks.py beside it is their twin for the other engines.

#ifndef BRAID_TOOLS_BENCHMARKS_TASKS_H_
#define BRAID_TOOLS_BENCHMARKS_TASKS_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "braid/braid.h"

namespace braid::benchmarks {

using Clock = std::chrono::steady_clock;

inline double MsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// Its session must outlive it. A failure ends the program.
class Task {
 public:
  virtual ~Task() = default;

  // Takes one turn, and returns its figure in milliseconds.
  virtual double Turn(double seconds) = 0;
  // Of the latest run. A decoder gives the logits that followed its prompt and each given token.
  virtual TensorMap outputs() const = 0;
};

std::unique_ptr<Task> Repeat(const Session& session, TensorMap inputs);

// A turn runs each request once.
std::unique_ptr<Task> Requests(const Session& session, std::vector<TensorMap> requests);

struct Decoding {
  int64_t prompt = 0;
  int64_t tokens_per_turn = 0;
  int64_t capacity = 0;
  std::map<std::string, std::vector<int64_t>> caches;  // The shape of each, while empty.
  bool has_positions = true;
};

std::unique_ptr<Task> Decode(const Session& session, const Tensor& ids, const Decoding& decoding);

}  // namespace braid::benchmarks

#endif  // BRAID_TOOLS_BENCHMARKS_TASKS_H_
