// Reading SessionOptions.

#ifndef BRAID_ENGINE_RUNTIME_OPTIONS_H_
#define BRAID_ENGINE_RUNTIME_OPTIONS_H_

#include <optional>

#include "braid/session.h"
#include "engine/core/place.h"
#include "engine/graph/graph.h"

namespace braid::engine {

absl::Status CheckRanges(const SessionOptions& options);

// Nothing if the options leave the device open.
absl::StatusOr<std::optional<Place>> NamedPlace(const SessionOptions& options);

// Makes inputs of the overridden defaults, and outputs of the kept values.
absl::Status ApplyOverridesAndKeep(const SessionOptions& options, Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_OPTIONS_H_
