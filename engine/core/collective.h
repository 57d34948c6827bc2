#ifndef BRAID_ENGINE_CORE_COLLECTIVE_H_
#define BRAID_ENGINE_CORE_COLLECTIVE_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "braid/graph.h"
#include "braid/tensor.h"

namespace braid::engine {

// One rank's part in a communication, on dense elements. `count` is:
//   AllReduce, Broadcast, Send, Recv   all the elements;
//   ReduceScatter                      those of the output: rank r gets block r of the input;
//   AllToAll                           those of a block: block j of rank i becomes block i of rank
//   j; AllGather                          those of the output, to which rank r gives `counts[r]`.
struct Collective {
  enum Kind { kAllReduce, kAllGather, kReduceScatter, kBroadcast, kAllToAll, kSend, kRecv };

  Kind kind = kAllReduce;
  DType dtype = kFloat32;
  int64_t count = 0;
  Reduction reduction = Reduction::kSum;  // Of AllReduce and ReduceScatter.
  int peer = 0;                           // Broadcast's root, Send's target, Recv's source.
  std::vector<int64_t> counts = {};       // By rank. Some may be 0.
  std::vector<int64_t> shape = {};  // Of the result, or of what is sent. Only plans compare it.

  bool reduces() const { return kind == kAllReduce || kind == kReduceScatter; }
  bool is_pairwise() const { return kind == kSend || kind == kRecv; }

  bool operator==(const Collective&) const = default;
};

// By Collective::Kind. These are the operators' names too.
inline constexpr std::array<std::string_view, 7> kCollectiveNames = {
    "AllReduce", "AllGather", "ReduceScatter", "Broadcast", "AllToAll", "Send", "Recv"};
// By Reduction.
inline constexpr std::array<std::string_view, 4> kReductionNames = {"sum", "mean", "min", "max"};

std::optional<Collective::Kind> CollectiveNamed(std::string_view name);
std::optional<Reduction> ReductionNamed(std::string_view name);

// The bytes that the busiest link carries in one direction under a ring algorithm. Over the time
// taken, this is what nccl-tests calls bus bandwidth.
double BusBytes(const Collective& collective, int ranks);

// One of the ranks that run a graph together.
struct Share {
  int rank = 0;
  int ranks = 1;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_COLLECTIVE_H_
