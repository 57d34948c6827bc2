// The CUDA runtime's functions for capturing streams and launching graphs.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "tests/cuda/model/machine.h"

namespace model = braid::cuda::model;
using model::Call;
using model::Machine;

struct CUgraph_st {
  int device = 0;
  std::shared_ptr<const std::vector<model::Node>> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

// The nodes in `frontier`, and all that they follow.
std::vector<bool> Reached(const std::vector<model::Node>& nodes, const std::set<size_t>& frontier) {
  std::vector<bool> reached(nodes.size());
  for (size_t node : frontier) reached[node] = true;
  for (size_t node = nodes.size(); node-- > 0;) {
    if (!reached[node]) continue;
    for (size_t earlier : nodes[node].follows) reached[earlier] = true;
  }
  return reached;
}

// In a seeded order that only the edges constrain. It mostly goes deep, and leaves branches behind.
void RunNodes(Machine& machine, const std::vector<model::Node>& nodes) {
  std::vector<std::vector<size_t>> followers(nodes.size());
  std::vector<size_t> missing(nodes.size());
  std::vector<size_t> ready;
  for (size_t node = 0; node < nodes.size(); ++node) {
    for (size_t earlier : nodes[node].follows) followers[earlier].push_back(node);
    missing[node] = nodes[node].follows.size();
    if (missing[node] == 0) ready.push_back(node);
  }
  for (bool first = true; !ready.empty(); first = false) {
    if (first || machine.random() % 3 == 0)
      std::swap(ready.back(), ready[machine.random() % ready.size()]);
    const size_t node = ready.back();
    ready.pop_back();
    nodes[node].run();
    for (size_t later : followers[node]) {
      if (--missing[later] == 0) ready.push_back(later);
    }
  }
}

template <class Graph>
cudaError_t Destroy(Machine& machine, Graph* graph) {
  if (!machine.Require(machine.other_objects.erase(graph) == 1, "no such graph")) {
    return cudaErrorInvalidValue;
  }
  delete graph;
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* pCaptureStatus) {
  return Call(__func__, [&](Machine& machine) {
    if (!machine.IsLive(stream)) return cudaErrorInvalidResourceHandle;
    *pCaptureStatus = stream->capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, model::ThreadState::Get().mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return Call(__func__, [&](Machine& machine) {
    if (!machine.IsLive(stream)) return cudaErrorInvalidResourceHandle;
    if (!machine.Require(stream->capture == nullptr, "the stream is being captured already") ||
        !machine.Require(mode != cudaStreamCaptureModeRelaxed, "relaxed capture is not modelled")) {
      return cudaErrorIllegalState;
    }
    stream->capture = std::make_shared<model::Capture>(stream, std::this_thread::get_id(),
                                                       mode == cudaStreamCaptureModeGlobal);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  *pGraph = nullptr;
  return Call(__func__, [&](Machine& machine) {
    if (!machine.IsLive(stream)) return cudaErrorInvalidResourceHandle;
    const std::shared_ptr<model::Capture> capture = stream->capture;
    if (!machine.Require(
            capture && capture->origin == stream && capture->thread == std::this_thread::get_id(),
            "a capture must end on the stream and thread that began it")) {
      return cudaErrorStreamCaptureUnmatched;
    }
    const std::vector<bool> joined = Reached(capture->nodes, stream->frontier);
    capture->ended = true;
    for (cudaStream_t member : machine.streams) {
      if (member->capture != capture) continue;
      member->capture = nullptr;
      member->frontier.clear();
    }
    if (capture->invalid) return cudaErrorStreamCaptureInvalidated;
    if (!machine.Require(std::ranges::count(joined, false) == 0,
                         "a captured stream did not rejoin")) {
      return cudaErrorStreamCaptureUnjoined;
    }
    *pGraph = new CUgraph_st{stream->device,
                             std::make_shared<std::vector<model::Node>>(std::move(capture->nodes))};
    machine.other_objects.insert(*pGraph);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiate(
    cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
    unsigned long long /*flags*/) {  // NOLINT(google-runtime-int): the runtime's type.
  return Call(__func__, [&](Machine& machine) {
    if (!machine.Require(machine.other_objects.contains(graph), "no such graph"))
      return cudaErrorInvalidValue;
    *pGraphExec = new CUgraphExec_st{*graph};
    machine.other_objects.insert(*pGraphExec);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    if (!machine.IsLive(stream) ||
        !machine.Require(machine.other_objects.contains(graphExec), "no such graph") ||
        !machine.Require(graphExec->device == stream->device, "launched another device's graph")) {
      return cudaErrorInvalidValue;
    }
    machine.Enqueue(stream, [&machine, nodes = graphExec->nodes] { RunNodes(machine, *nodes); });
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return Call(__func__, [&](Machine& machine) { return Destroy(machine, graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return Call(__func__, [&](Machine& machine) { return Destroy(machine, graphExec); });
}
