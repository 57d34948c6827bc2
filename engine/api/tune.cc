#include "braid/tune.h"

#include <vector>

#include "engine/api/access.h"
#include "engine/api/boundary.h"
#include "engine/tuning/tuner.h"

namespace braid {

StatusOr<TuneReport> Tune(const Graph& graph, const TensorMap& inputs,
                          const SessionOptions& session, const TuneOptions& options) {
  return engine::AtBoundary([&]() -> absl::StatusOr<TuneReport> {
    if (session.tuning_file.empty()) return engine::Invalid("Tune needs a tuning_file to write");
    const std::vector<engine::Backend> backends = engine::LinkedBackends();
    BRAID_ASSIGN_OR_RETURN(
        const engine::Tuned tuned,
        engine::RunTuner({engine::Access::Source(graph), inputs, session, backends}, options));
    return tuned.report;
  });
}

}  // namespace braid
