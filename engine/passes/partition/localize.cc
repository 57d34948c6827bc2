#include "engine/passes/partition/localize.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/core/dtype.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/communication.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/ranges.h"

namespace braid::engine {
namespace {

constexpr int kEverywhere = -1;

// Transports lack some types, and the sum behind a mean of integers must not wrap.
DType TypeToReduceIn(DType dtype, std::string_view reduction) {
  if (reduction == "mean" && IsInteger(dtype) && DTypeSize(dtype) < 8) return kInt64;
  if (dtype == kInt16 || dtype == kUInt16) return kInt32;
  return dtype == kBool ? kUInt8 : dtype;
}

class Localizer {
 public:
  Localizer(Graph& graph, int rank, std::span<const Place> places)
      : graph_(graph), rank_(rank), places_(places), shape_sources_(FindShapeSources(graph)) {}

  absl::Status Run(bool ends_on_last_rank) {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const std::string label = node.Label();
      BRAID_RETURN_IF_ERROR(Annotate(label, Visit(std::move(node))));
    }
    for (const auto& [id, message] : messages_) {
      if (!message.taken) return Invalid("no Recv takes the message \"", Name(id), "\"");
    }
    for (ValueId id : graph_.Results()) BRAID_RETURN_IF_ERROR(CheckNoMessage(id));
    const int home = ends_on_last_rank ? static_cast<int>(places_.size()) - 1 : kEverywhere;
    for (Graph::Output& output : graph_.outputs) {
      output.value = At(home, output.value);
      if (home == kEverywhere || home == rank_) continue;
      BRAID_ASSIGN_OR_RETURN(output.value, ZerosLike(output.value));
    }
    for (Graph::State& state : graph_.states) state.next = At(kEverywhere, state.next);
    return InferGraph(graph_);
  }

 private:
  struct Message {
    ValueId received = kNoValue;
    bool taken = false;
  };

  std::string Name(ValueId id) const { return graph_.values[id].name; }

  int HomeOf(ValueId id) const {
    const auto found = homes_.find(id);
    return found != homes_.end() ? found->second : kEverywhere;
  }

  absl::Status CheckNoMessage(ValueId id) const {
    if (!messages_.contains(id)) return absl::OkStatus();
    return Invalid("\"", Name(id), "\" is a message, which only Recv can read");
  }

  absl::StatusOr<int> CheckedRank(int64_t rank) const {
    if (rank >= 0 && rank < std::ssize(places_)) return static_cast<int>(rank);
    return Invalid("there is no rank ", rank, ": the session has ", places_.size());
  }

  absl::StatusOr<int> RankAt(std::string_view text) const {
    if (std::string_view digits = text; absl::ConsumePrefix(&digits, "rank:")) {
      int64_t rank = 0;
      if (absl::SimpleAtoi(digits, &rank)) return CheckedRank(rank);
    }
    BRAID_ASSIGN_OR_RETURN(const Place place, Place::Parse(text));
    const auto count = std::ranges::count(places_, place);
    if (count == 1) return static_cast<int>(std::ranges::find(places_, place) - places_.begin());
    return Invalid("it is pinned to ", place.ToString(),
                   count == 0 ? ", which is not among the session's devices"
                              : ", which several ranks have: pin it to \"rank:N\"");
  }

  // Appends a node with one input and one new output, whose type is `dtype`.
  ValueId Emit(std::string name, std::string_view op, ValueId input, DType dtype,
               Attributes attributes = {}) {
    const ValueId output = graph_.AddValue(name, {dtype});
    graph_.nodes.push_back(
        {std::move(name), std::string(op), {input}, {output}, std::move(attributes)});
    return output;
  }

  ValueId ShapeOnly(ValueId id) {
    const DType dtype = graph_.facts(id).dtype;
    return Emit(Name(id) + ":elsewhere", kElsewhereOp,
                Emit(Name(id) + ":shape", "Shape", id, kInt64), dtype, {{"dtype", int64_t{dtype}}});
  }

  absl::StatusOr<ValueId> ZerosLike(ValueId id) {
    const DType dtype = graph_.facts(id).dtype;
    BRAID_ASSIGN_OR_RETURN(const Tensor zero, AllocateTensor(dtype, {}));
    std::memset(zero.data(), 0, zero.bytes());
    const ValueId shape = Emit(Name(id) + ":shape", "Shape", id, kInt64);
    const ValueId zeros =
        Emit(Name(id) + ":room", "Expand", graph_.AddConstant(Name(id) + ":zero", zero), dtype);
    graph_.nodes.back().inputs.push_back(shape);
    return zeros;
  }

  // Both ends stand at one point of the common order, so no two transfers can wait for each other.
  ValueId Transfer(const std::string& name, ValueId id, int from, int to) {
    const DType dtype = graph_.facts(id).dtype;
    if (rank_ == from) Emit(name, "Send", id, dtype, {{"from", from}, {"to", to}});
    const ValueId received = rank_ == to
                                 ? Emit(name, "Recv", ShapeOnly(id), dtype, {{"from", from}})
                                 : Emit(name, "Identity", id, dtype);
    homes_[received] = to;
    return received;
  }

  // The value as `target` sees it. Its readers there share one copy.
  ValueId At(int target, ValueId id) {
    const int home = HomeOf(id);
    if (home == kEverywhere || home == target) return id;
    if (const auto all = copies_.find({id, kEverywhere}); all != copies_.end()) return all->second;
    const auto [copy, is_new] = copies_.try_emplace({id, target});
    if (!is_new) return copy->second;
    if (target != kEverywhere) {
      copy->second = Transfer(absl::StrCat(Name(id), ":to_rank_", target), id, home, target);
    } else {
      copy->second = Emit(Name(id) + ":to_all", "Broadcast", rank_ == home ? id : ShapeOnly(id),
                          graph_.facts(id).dtype, {{"root", home}});
    }
    return copy->second;
  }

  absl::Status Visit(Node node) {
    if (node.op != "Recv") {
      for (ValueId id : node.inputs) BRAID_RETURN_IF_ERROR(CheckNoMessage(id));
    }
    if (!Communicates(node)) return VisitOrdinary(std::move(node));
    if (!node.place.empty()) return Invalid("it involves other ranks, so it cannot be pinned");
    if (node.op == kRankOp) {
      BRAID_ASSIGN_OR_RETURN(const Tensor number, AllocateTensor(kInt64, {}));
      number.values<int64_t>()[0] = rank_;
      graph_.values[node.outputs[0]].facts = Facts::Of(number);
      return absl::OkStatus();
    }
    if (node.op == "Send") return VisitSend(node);
    if (node.op == "Recv") return VisitRecv(node);
    return VisitCollective(std::move(node));
  }

  absl::Status VisitOrdinary(Node node) {
    int target = kEverywhere;
    if (!node.place.empty()) {
      BRAID_ASSIGN_OR_RETURN(target, RankAt(std::exchange(node.place, {})));
    }
    for (size_t i = 0; i < node.inputs.size() && target == kEverywhere; ++i) {
      target = HomeOf(node.inputs[i]);
    }
    // Every rank must know every shape, and take every branch.
    const bool shape_only = SchemaOf(node).kind == Schema::kShapeOnly;
    const auto settles = [&](ValueId id) { return id != kNoValue && shape_sources_[id]; };
    const bool data_settles = SchemaOf(node).kind == Schema::kControl ||
                              IsAny(node, {"NonZero", "Compress", "Unique", "NonMaxSuppression"});
    if (shape_only || data_settles || std::ranges::any_of(node.outputs, settles) ||
        places_.size() == 1) {
      target = kEverywhere;
    }
    for (ValueId& id : node.inputs) id = shape_only ? id : At(target, id);
    for (ValueId id : node.outputs) {
      if (id != kNoValue) homes_[id] = target;
    }
    graph_.nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  absl::Status VisitSend(const Node& node) {
    BRAID_ASSIGN_OR_RETURN(const int from, CheckedRank(node.Int("from")));
    BRAID_ASSIGN_OR_RETURN(const int to, CheckedRank(node.Int("to")));
    messages_[node.outputs[0]] = {Transfer(node.name, At(from, node.inputs[0]), from, to)};
    return absl::OkStatus();
  }

  absl::Status VisitRecv(const Node& node) {
    const auto found = messages_.find(node.inputs[0]);
    if (found == messages_.end()) {
      return Invalid("\"", Name(node.inputs[0]), "\" is not the message of a Send");
    }
    Message& message = found->second;
    if (std::exchange(message.taken, true)) {
      return Invalid("another Recv has taken the message \"", Name(node.inputs[0]), "\"");
    }
    homes_[node.outputs[0]] = HomeOf(message.received);
    graph_.nodes.push_back({node.name, "Identity", {message.received}, node.outputs});
    return absl::OkStatus();
  }

  absl::Status VisitCollective(Node node) {
    ValueId& input = node.inputs[0];
    if (node.Has("extents")) return Unsupported("all ranks must give the same shape");
    if (node.op == "Broadcast") {
      BRAID_ASSIGN_OR_RETURN(const int root, CheckedRank(node.Int("root")));
      input = At(root, input);
      if (rank_ != root) input = ShapeOnly(input);
    } else {
      input = At(kEverywhere, input);
    }
    const DType dtype = graph_.facts(input).dtype;
    const DType wide =
        node.Has("reduction") ? TypeToReduceIn(dtype, node.String("reduction")) : dtype;
    if (places_.size() == 1) {
      node = {node.name, "Identity", node.inputs, node.outputs};
    } else if (wide != dtype) {
      const ValueId cast = Emit(node.name + ":wide", "Cast", input, wide, {{"to", int64_t{wide}}});
      const ValueId reduced = Emit(node.name, node.op, cast, wide, node.attributes);
      node = {node.name + ":narrow", "Cast", {reduced}, node.outputs, {{"to", int64_t{dtype}}}};
    }
    graph_.nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  Graph& graph_;
  const int rank_;
  const std::span<const Place> places_;
  const std::vector<bool> shape_sources_;
  std::map<ValueId, int> homes_;  // The one rank that holds a value.
  std::map<std::pair<ValueId, int>, ValueId> copies_;
  std::map<ValueId, Message> messages_;
};

}  // namespace

const Node* FindRankedNode(const Graph& graph) {
  const auto found = std::ranges::find_if(
      graph.nodes, [](const Node& node) { return !node.place.empty() || Communicates(node); });
  return found != graph.nodes.end() ? &*found : nullptr;
}

void SetRankCount(Graph& graph, int ranks) {
  for (Node& node : graph.nodes) {
    if (!Communicates(node)) continue;
    if (std::ranges::count(SchemaOf(node).attributes, "ranks", &AttributeSpec::name) > 0) {
      node.attributes["ranks"] = int64_t{ranks};
    }
  }
}

absl::Status Localize(Graph& graph, int rank, std::span<const Place> places,
                      bool ends_on_last_rank) {
  return Localizer(graph, rank, places).Run(ends_on_last_rank);
}

}  // namespace braid::engine
