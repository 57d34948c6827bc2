#include "tools/cli/job.h"

#include <utility>

#include "tools/cli/inputs.h"
#include "tools/cli/progress.h"
#include "tools/cli/timing.h"

namespace braid::cli {

StatusOr<Job> LoadJob(const Options& options) {
  BRAID_ASSIGN_OR_RETURN(Processes processes, Processes::JoinIfParallel(options.session));
  Progress progress("loading " + options.model);
  const Stopwatch reading;
  StatusOr<Graph> graph = LoadOnnx(options.model);
  std::vector<std::string> gradients;
  if (graph.ok() && !options.grad.empty()) {
    for (const auto& weight : Weights(*graph)) gradients.push_back("grad/" + weight.name);
    graph = Differentiate(*graph, options.grad);
  }
  const double read_ms = reading.ms();
  StatusOr<Options> resolved = graph.ok() ? ResolveInputs(*graph, options) : graph.status();
  StatusOr<TensorMap> inputs =
      resolved.ok() ? MakeInputs(*graph, resolved->inputs) : resolved.status();
  BRAID_RETURN_IF_ERROR(processes.Agree(inputs.status()));
  if (std::vector<std::string>& outputs = resolved->session.outputs; !outputs.empty()) {
    outputs.insert(outputs.end(), gradients.begin(), gradients.end());
  }
  progress.Set("rewriting the graph");
  const Stopwatch creating;
  BRAID_ASSIGN_OR_RETURN(Session session,
                         Session::Create(*graph, SessionOptionsFor(*graph, *resolved)));
  const double load_ms = read_ms + creating.ms();
  // The model may have collectives of its own.
  if (session.ranks() > 1 && options.session.parallel == Parallel::kNone) {
    BRAID_ASSIGN_OR_RETURN(processes, Processes::Join(options.session));
  }
  return Job{std::move(processes), std::move(session),
             *std::move(inputs),   load_ms,
             std::move(gradients), std::move(resolved->inputs.draws)};
}

}  // namespace braid::cli
