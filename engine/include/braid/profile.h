#ifndef BRAID_PROFILE_H_
#define BRAID_PROFILE_H_

#include <cstdint>
#include <string>
#include <vector>

namespace braid {

// Where the time of some runs went. Each time is their sum, in microseconds on the device's clock.
// It covers the ranks of this process.
struct Profile {
  struct Operator {
    std::string op;
    int64_t steps = 0;
    double microseconds = 0;
  };

  // A node of the graph after fusion, or a copy of a value. Its steps are those of every rank and
  // of every iteration of a loop.
  struct Node {
    std::string name;
    std::string op;
    std::string holds;        // What was fused into it, such as "Conv + bias + Relu", or nothing.
    std::string description;  // Its name, its operator and the shapes of its first step.
    int64_t steps = 0;
    double microseconds = 0;
  };

  struct Stream {
    int rank = 0;
    int index = 0;  // As in the plan of that rank.
    std::string device;
    std::string role;  // Such as "compute", "communication" or "copy".
    double busy_microseconds = 0;
  };

  double busy_share(const Stream& stream) const {
    return microseconds > 0 ? stream.busy_microseconds / microseconds : 0;
  }
  double hidden_share() const {
    return communication_microseconds > 0 ? hidden_microseconds / communication_microseconds : 0;
  }

  int64_t runs = 0;
  double microseconds = 0;          // From each run's first step to the end of its last.
  std::vector<Operator> operators;  // The slowest first.
  std::vector<Stream> streams;
  double communication_microseconds = 0;
  double hidden_microseconds = 0;  // The part of that during which the same rank also computed.
  std::vector<Node> nodes = {};    // The slowest first.
};

}  // namespace braid

#endif  // BRAID_PROFILE_H_
