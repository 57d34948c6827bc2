#include "engine/generation/probe.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"
#include "engine/core/reshaped.h"
#include "engine/core/visit_type.h"
#include "engine/graph/bodies.h"
#include "engine/graph/print.h"
#include "engine/passes/shapes/fact_classes.h"
#include "engine/session/rank_session.h"

namespace braid::engine {

Probe::Probe(const Decoder& decoder, std::span<const Backend> backends, ValueId result,
             std::vector<ValueId> leaves)
    : decoder_(decoder), backends_(backends), leaves_(leaves.size()), inputs_(std::move(leaves)) {
  std::set<ValueId> seen(inputs_.begin(), inputs_.end());
  std::set<int> nodes;
  for (std::vector<ValueId> open = {result}; !open.empty();) {
    const ValueId id = open.back();
    open.pop_back();
    if (id == kNoValue || !seen.insert(id).second || decoder.graph.IsConstant(id)) continue;
    const Node* const node = decoder.Producer(id);
    if (node == nullptr || decoder.sources[id] == Decoder::Source::kExtents) {
      inputs_.push_back(id);
    } else if (nodes.insert(decoder.producers[id]).second) {
      open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  Draft draft{.inputs = inputs_, .outputs = {result}};
  for (const int index : nodes) draft.nodes.push_back(decoder.graph.nodes[index]);
  part_ = Extract(decoder.graph, std::move(draft));
}

std::string Probe::Key() const {
  std::string key;
  for (const ValueId id : inputs_) {
    const Facts& facts = decoder_.graph.facts(id);
    absl::StrAppend(&key, FactsToString(facts), DimsToString(facts.elements.value_or(Dims())),
                    id == decoder_.mask ? "mask" : "", ";");
  }
  for (const Node& node : part_.nodes) {
    absl::StrAppend(&key, node.op, " ", absl::StrJoin(node.inputs, ","), " ",
                    absl::StrJoin(node.outputs, ","),
                    node.bodies.empty() && node.custom == nullptr ? "" : node.name);
    AppendKey(node.attributes, key);
  }
  for (const auto& [name, facts] : part_.values) {
    if (!facts.constant.has_value()) continue;
    key += FactsToString(facts);
    if (facts.constant.size() <= kMaxFollowedElements) {
      key.append(static_cast<const char*>(facts.constant.data()), facts.constant.bytes());
    } else {
      absl::StrAppend(&key, absl::Hex(IdentityOf(facts.constant)));
    }
  }
  return key;
}

absl::StatusOr<Tensor> Probe::Run(Lengths lengths, std::span<const Tensor> leaves) const {
  Graph graph = part_;
  TensorMap given;
  std::vector<Node> casts;
  for (size_t i = 0; const ValueId id : std::exchange(graph.inputs, {})) {
    const Value own = graph.values[id];
    const std::optional<Shape> shape = lengths.Of(own.facts.shape);
    const Decoder::Source source = decoder_.sources[inputs_[i]];
    if (!shape || (i >= leaves_ && source == Decoder::Source::kTokens)) {
      return Unsupported("it depends on the shape of \"", own.name,
                         "\" in a way that inference cannot follow");
    }
    Tensor tensor;
    if (i < leaves_) {
      tensor = leaves[i];
    } else if (source == Decoder::Source::kExtents) {
      tensor = IntsTensor(lengths.Of(own.facts.elements).value());
    } else {
      Shape row(shape->back(), 1);
      if (inputs_[i] == decoder_.positions) std::iota(row.begin(), row.end(), lengths.past);
      tensor = IntsTensor(row);
    }
    tensor = ReshapeTensor(tensor, *shape);
    const std::string name = absl::StrCat(i++);
    const ValueId from = source == Decoder::Source::kExtents
                             ? graph.AddConstant(name, tensor)
                             : graph.AddValue(name, {tensor.dtype(), ToDims(*shape)});
    if (!graph.IsConstant(from)) {
      graph.inputs.push_back(from);
      given.Set(name, tensor);
    }
    casts.push_back({own.name, "Cast", {from}, {id}, {{"to", int64_t{own.facts.dtype}}}});
  }
  graph.nodes.insert(graph.nodes.begin(), casts.begin(), casts.end());
  BRAID_ASSIGN_OR_RETURN(
      const std::unique_ptr<RankSession> session,
      RankSession::Create(graph, {.devices = "cpu", .threads = 1, .streams = 1}, backends_));
  BRAID_ASSIGN_OR_RETURN(const TensorMap outputs, session->Run(given));
  return outputs[0];
}

std::vector<double> ReadReals(const Tensor& tensor) {
  return VisitType(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    const auto* const elements = static_cast<const T*>(tensor.data());
    std::vector<double> reals(tensor.size());
    for (int64_t i = 0; i < tensor.size(); ++i)
      reals[i] = static_cast<double>(Widened(elements[i]));
    return reals;
  });
}

}  // namespace braid::engine
