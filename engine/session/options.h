// Reading SessionOptions.

#ifndef BRAID_ENGINE_SESSION_OPTIONS_H_
#define BRAID_ENGINE_SESSION_OPTIONS_H_

#include <functional>
#include <string_view>
#include <vector>

#include "braid/session.h"
#include "engine/core/place.h"
#include "engine/graph/graph.h"

namespace braid::engine {

inline constexpr int kMaxLocalRanks = 64;

absl::Status CheckRanges(const SessionOptions& options);

// The options of a session that shares the device runtime of one with the `host`'s. Fails where
// both settle something of the device runtime, and differ.
absl::StatusOr<SessionOptions> InheritRuntimeOptions(SessionOptions options,
                                                     const SessionOptions& host);

// Empty if the options leave the device open.
absl::StatusOr<std::vector<Place>> NamedPlaces(const SessionOptions& options);

// Makes inputs of the overridden defaults, and outputs of the kept values. If the options name
// outputs, it drops the others, and the nodes and inputs that only those need.
absl::Status SelectInputsAndOutputs(const SessionOptions& options, Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_SESSION_OPTIONS_H_
