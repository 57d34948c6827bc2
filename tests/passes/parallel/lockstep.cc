#include "tests/passes/parallel/lockstep.h"

#include <algorithm>
#include <stdexcept>

#include "engine/api/access.h"
#include "engine/compile/host_evaluator.h"
#include "engine/compile/specialization.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/communication.h"
#include "engine/ops/infer.h"
#include "engine/ops/pointwise_chain.h"
#include "engine/ops/schema.h"
#include "engine/passes/partition/parallel.h"
#include "engine/session/devices.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Facts;
using engine::Node;
using engine::Shape;

engine::HostEvaluator OpenHost() {
  return engine::HostEvaluator(
      Must(engine::OpenDevice(engine::LinkedBackends(), {}, {.threads = 1})));
}

void Require(bool holds, const Node& node, std::string_view what) {
  if (!holds) throw std::runtime_error(absl::StrCat(node.Label(), ": ", what));
}

Tensor Sum(const Node& node, const std::vector<Tensor>& terms) {
  Tensor sum = Must(engine::CloneTensor(terms[0]));
  Require(sum.dtype() == kFloat32, node, "not float32");
  for (size_t rank = 1; rank < terms.size(); ++rank) {
    Require(std::ranges::equal(terms[rank].shape(), sum.shape()), node, "the shapes differ");
    for (int64_t i = 0; i < sum.size(); ++i) {
      sum.values<float>()[i] += terms[rank].values<float>()[i];
    }
  }
  return sum;
}

Tensor Join(const Node& node, const Shape& shape, const std::vector<Tensor>& parts) {
  const int64_t axis = node.Int("axis");
  Require(node.Int("ranks") == std::ssize(parts), node, "wrong number of ranks");
  for (size_t rank = 0; rank < parts.size(); ++rank) {
    Shape expected = shape;
    expected[axis] =
        node.Has("extents") ? node.Ints("extents").at(rank) : shape[axis] / std::ssize(parts);
    Require(std::ranges::equal(parts[rank].shape(), expected), node, "a part has another shape");
  }
  Tensor whole = Must(engine::AllocateTensor(parts[0].dtype(), shape));
  const int64_t outer = engine::ElementCount(std::span(shape).first(axis));
  char* next = static_cast<char*>(whole.data());
  for (int64_t i = 0; i < outer; ++i) {
    for (const Tensor& part : parts) {
      const int64_t bytes = part.bytes() / outer;
      next = std::copy_n(static_cast<const char*>(part.data()) + (i * bytes), bytes, next);
    }
  }
  return whole;
}

// Computes nodes from `next` on, and returns the collective at which it stops, if any.
const Node* Advance(engine::Graph& graph, size_t& next, const engine::Evaluator& evaluate) {
  while (next < graph.nodes.size()) {
    const Node& node = graph.nodes[next++];
    if (engine::Communicates(node)) return &node;
    const std::vector<Tensor> outputs = Must(evaluate(graph, node));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node.HasOutput(i)) graph.values[node.outputs[i]].facts = Facts::Of(outputs[i]);
    }
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<Ranks> Ranks::Split(const Graph& model, const TensorMap& inputs, Mode mode,
                                   int ranks) {
  engine::HostEvaluator host = OpenHost();
  const engine::Target target =
      engine::Target(host.device())
          .Declining([](const engine::Graph& graph, const engine::Node& node) {
            return node.op == engine::kFusedPointwiseOp ||
                   engine::NeedsDecompositionToShard(graph, node);
          });
  const engine::Evaluator evaluate = host.AsFunction();
  Ranks result;
  for (int rank = 0; rank < ranks; ++rank) {
    const Parallel parallel = mode == Mode::kData ? Parallel::kData : Parallel::kTensor;
    const engine::PassOptions options{
        .target = target,
        .evaluate = evaluate,
        .share = {rank, ranks},
        .parallel = parallel,
        .role = {.parallel = ranks > 1 ? parallel : Parallel::kNone, .is_whole_model = true}};
    BRAID_ASSIGN_OR_RETURN(const engine::RewrittenModel own,
                           engine::RewriteModel(engine::Access::Source(model), options));
    if (options.role.parallel == Parallel::kData)
      BRAID_RETURN_IF_ERROR(engine::CheckBatch(own.graph));
    result.splits = own.splits;
    std::vector<engine::InputShape> shapes;
    shapes.reserve(own.graph.inputs.size());
    for (engine::ValueId id : own.graph.inputs) {
      shapes.push_back({engine::ToShape(inputs[own.graph.values[id].name].shape())});
    }
    BRAID_ASSIGN_OR_RETURN(const auto specialized,
                           engine::Specialization::Create(own.graph, own.source, shapes, options));
    result.graphs.push_back(specialized->graph());
  }
  return result;
}

std::vector<TensorMap> Ranks::Run(const TensorMap& inputs) const {
  engine::HostEvaluator host = OpenHost();
  std::vector<engine::Graph> running = graphs;
  for (engine::Graph& graph : running) {
    for (engine::ValueId id : graph.inputs) {
      graph.values[id].facts = Facts::Of(inputs[graph.values[id].name]);
    }
  }
  for (std::vector<size_t> next(running.size());;) {
    std::vector<const Node*> met;
    std::vector<Tensor> parts;
    for (size_t rank = 0; rank < running.size(); ++rank) {
      const Node* node = Advance(running[rank], next[rank], host.AsFunction());
      if (node == nullptr) continue;
      met.push_back(node);
      parts.push_back(running[rank].facts(node->inputs[0]).constant);
    }
    if (met.empty()) break;
    const Node& first = *met[0];
    Require(met.size() == running.size(), first, "some rank never gets here");
    for (size_t rank = 0; rank < running.size(); ++rank) {
      const Node& node = *met[rank];
      Require(node.op == first.op && node.name == first.name, first, "a rank is at another node");
      const Shape shape = engine::ConcreteShape(running[rank], node.outputs[0]);
      running[rank].values[node.outputs[0]].facts =
          Facts::Of(node.op == "AllReduce" ? Sum(node, parts) : Join(node, shape, parts));
    }
  }
  std::vector<TensorMap> outputs;
  for (const engine::Graph& graph : running) {
    TensorMap& own = outputs.emplace_back();
    for (const auto& [name, id] : graph.outputs) own.Set(name, graph.facts(id).constant);
  }
  return outputs;
}

int Ranks::Count(std::string_view op, int rank) const {
  return static_cast<int>(std::ranges::count_if(
      graphs[rank].nodes, [&](const Node& node) { return node.op.ends_with(op); }));
}

int64_t Ranks::WeightBytes(int rank) const {
  int64_t bytes = 0;
  for (const engine::Value& value : graphs[rank].values) {
    const Tensor& constant = value.facts.constant;
    if (constant.has_value() && constant.dtype() == kFloat32) bytes += constant.bytes();
  }
  return bytes;
}

}  // namespace braid::test
