#include "tools/cli/processes.h"

#include <utility>

#include "tools/cli/errors.h"

namespace braid::cli {

StatusOr<Processes> Processes::Join(const SessionOptions& options) {
  GraphBuilder g;
  g.Output("largest", g.AllReduce(g.Input("own", kInt64, {}), Reduction::kMax));
  BRAID_ASSIGN_OR_RETURN(const Graph graph, g.Build());
  BRAID_ASSIGN_OR_RETURN(
      Session session,
      Session::Create(graph, {.devices = "cpu", .threads = 1, .timeout = options.timeout}));
  Processes processes;
  processes.session_ = std::make_shared<Session>(std::move(session));
  return processes;
}

StatusOr<Processes> Processes::JoinIfParallel(const SessionOptions& options) {
  return options.parallel != Parallel::kNone ? Join(options) : Processes();
}

StatusOr<int64_t> Processes::Largest(int64_t own) const {
  if (!several()) return own;
  BRAID_ASSIGN_OR_RETURN(const Tensor tensor, Tensor::Borrow(kInt64, {}, &own));
  BRAID_ASSIGN_OR_RETURN(const TensorMap outputs,
                         Annotate("waiting for the other ranks", session_->Run({{"own", tensor}})));
  return outputs["largest"].values<int64_t>()[0];
}

Status Processes::Agree(const Status& own) const {
  if (!several()) return own;
  const StatusOr<int64_t> failed = Largest(own.ok() ? -1 : session_->rank());
  BRAID_RETURN_IF_ERROR(own);
  if (!failed.ok()) return failed.status();
  return *failed < 0 ? Status() : Invalid("rank ", *failed, " failed, and says why");
}

}  // namespace braid::cli
