#ifndef BRAID_ENGINE_COMPILE_RANK_INFO_H_
#define BRAID_ENGINE_COMPILE_RANK_INFO_H_

#include <cstdint>
#include <optional>
#include <span>

#include "engine/core/entropy.h"
#include "engine/lower/link.h"

namespace braid::engine {

// What one rank is told of the others. By default it is alone.
struct RankInfo {
  Share share() const { return link != nullptr ? link->share() : Share(); }

  // The link and the places must outlive the session.
  Link* link = nullptr;
  std::span<const Place> places = {};     // By rank.
  std::span<const Place> neighbors = {};  // Those in this process.
  // Under Parallel, all ranks would give the same, and a process needs them once.
  bool gives_outputs = true;
  // Whether the group hands a pipeline's outputs from the last rank to the others, after the run.
  bool forwards_outputs = false;
  std::optional<double> link_bytes_per_ns = {};  // For the cost model.
  // Seeds the random operators if the user does not. All ranks have the same.
  uint64_t entropy = DrawEntropy();
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_RANK_INFO_H_
