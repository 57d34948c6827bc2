// Serves requests of several sizes at once, from and into the caller's own buffers.

#include <braid/braid.h>

#include <cstdint>
#include <iostream>
#include <vector>

namespace {

struct Request {
  std::vector<float> features;
  std::vector<float> scores = {};
};

// Two branches that do not depend on each other, so each can have a stream.
braid::StatusOr<braid::Graph> BuildGraph() {
  braid::GraphBuilder g;
  const braid::Value x = g.Input("x", braid::kFloat32, {"n"});
  g.Output("y", g.Concat({g.Mul(x, x), g.Softmax(x)}, 0));
  return g.Build();
}

// The request must stay where it is until the run is done.
braid::StatusOr<braid::PendingRun> Start(const braid::Session& session, Request& request) {
  BRAID_ASSIGN_OR_RETURN(const braid::Tensor x,
                         braid::Tensor::Borrow(braid::kFloat32, {std::ssize(request.features)},
                                               request.features.data()));
  BRAID_ASSIGN_OR_RETURN(const braid::Plan plan, session.PlanFor({{"x", x}}));
  const std::vector<int64_t> shape = plan.outputs()[0].Extents().value();
  request.scores.resize(shape[0]);
  BRAID_ASSIGN_OR_RETURN(const braid::Tensor y,
                         braid::Tensor::Borrow(braid::kFloat32, shape, request.scores.data()));
  return session.RunAsync({{"x", x}}, {.outputs = {{"y", y}}});
}

braid::Status Serve(std::vector<Request>& requests) {
  BRAID_ASSIGN_OR_RETURN(const braid::Graph graph, BuildGraph());
  BRAID_ASSIGN_OR_RETURN(const braid::Session session,
                         braid::Session::Create(graph, {.streams = 2, .memory_limit = 1 << 20}));
  std::vector<braid::PendingRun> runs;
  for (Request& request : requests) {
    BRAID_ASSIGN_OR_RETURN(const braid::PendingRun run, Start(session, request));
    runs.push_back(run);
  }
  for (const braid::PendingRun& run : runs) BRAID_RETURN_IF_ERROR(run.Wait().status());
  return {};
}

}  // namespace

int main() {
  std::vector<Request> requests = {{{3}}, {{2, 2}}, {{1, 1, 1, 1}}};
  if (const braid::Status status = Serve(requests); !status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  for (const Request& request : requests) {
    std::cout << "scores:";
    for (float score : request.scores) std::cout << ' ' << score;
    std::cout << '\n';
  }
}
