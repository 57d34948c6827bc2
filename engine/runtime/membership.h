#ifndef BRAID_ENGINE_RUNTIME_MEMBERSHIP_H_
#define BRAID_ENGINE_RUNTIME_MEMBERSHIP_H_

#include <optional>
#include <span>

#include "engine/runtime/link.h"

namespace braid::engine {

// What one rank is told of the others. By default it is alone.
struct Membership {
  Share share() const { return link != nullptr ? link->share() : Share(); }

  Link* link = nullptr;                   // It must outlive the session.
  std::span<const Place> places = {};     // By rank.
  std::span<const Place> neighbors = {};  // Those in this process.
  // Under Parallel, all ranks would give the same, and a process needs them once.
  bool gives_outputs = true;
  std::optional<double> link_bytes_per_ns = {};  // For the cost model.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_MEMBERSHIP_H_
