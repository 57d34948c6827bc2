#include "engine/runtime/flow.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "engine/core/deferred.h"
#include "engine/runtime/control_stages.h"

namespace braid::engine {
namespace {

class SegmentStage final : public Stage {
 public:
  SegmentStage(std::unique_ptr<Segment> segment, std::vector<bool> to_host, Relay& relay)
      : segment_(std::move(segment)), to_host_(std::move(to_host)), relay_(relay) {}

  std::vector<bool> ReadsOnHost() const override { return KeyInputs(segment_->model()); }

  absl::StatusOr<std::vector<Tensor>> Run(std::vector<Tensor> inputs,
                                          const Leg& leg) const override {
    return relay_.Run(*segment_, inputs, to_host_, leg);
  }

 private:
  const std::unique_ptr<Segment> segment_;
  const std::vector<bool> to_host_;
  Relay& relay_;
};

std::unique_ptr<Stage> MakeStage(Piece& piece, std::vector<bool> to_host,
                                 const std::vector<Memory>& states, Relay& relay) {
  if (piece.control) return MakeControlStage(*piece.control, to_host, relay);
  std::vector<Memory> own = piece.segment.states.empty() ? std::vector<Memory>() : states;
  return std::make_unique<SegmentStage>(relay.NewSegment(std::move(piece.segment), std::move(own)),
                                        std::move(to_host), relay);
}

}  // namespace

Flow::Flow(const Graph& graph, std::vector<Piece> pieces, std::vector<ValueId> results,
           std::vector<bool> to_host, const std::vector<Memory>& states, Relay& relay)
    : relay_(relay), to_host_(std::move(to_host)) {
  std::unordered_map<ValueId, Slot> slots = {{kNoValue, kNoSlot}};
  std::vector<bool> on_host;  // By slot.
  // The pieces are seen from the last to the first, so a value gets its slot at its last use.
  const auto slot_of = [&](ValueId id, std::vector<Slot>* last_used = nullptr) {
    const auto [entry, added] = slots.try_emplace(id, static_cast<Slot>(constants_.size()));
    if (added) {
      constants_.push_back(graph.facts(id).constant);
      on_host.push_back(false);
      if (last_used != nullptr) last_used->push_back(entry->second);
    }
    return entry->second;
  };
  for (size_t i = 0; i < results.size(); ++i) {
    results_.push_back(slot_of(results[i]));
    if (to_host_[i]) on_host[results_.back()] = true;
  }
  for (Piece& piece : std::views::reverse(pieces)) {
    Step& step = steps_.emplace_back();
    std::vector<bool> outputs_to_host;
    for (ValueId id : piece.outputs) {
      step.outputs.push_back(slot_of(id, &step.last_used));
      outputs_to_host.push_back(on_host[step.outputs.back()]);
    }
    step.stage = MakeStage(piece, std::move(outputs_to_host), states, relay);
    step.on_host = step.stage->ReadsOnHost();
    for (size_t i = 0; i < piece.inputs.size(); ++i) {
      step.inputs.push_back(slot_of(piece.inputs[i], &step.last_used));
      if (step.on_host[i] && step.inputs[i] != kNoSlot) on_host[step.inputs[i]] = true;
    }
  }
  std::ranges::reverse(steps_);
  for (ValueId id : graph.inputs) {
    inputs_.push_back(slot_of(id));
    reads_on_host_.push_back(on_host[inputs_.back()]);
  }
}

Flow::Flow(const Graph& body, std::vector<bool> to_host, Relay& relay)
    : Flow(body, CutIntoPieces(body, /*closed=*/false), body.Results(), std::move(to_host), {},
           relay) {}

absl::StatusOr<std::vector<Tensor>> Flow::Run(std::span<const Tensor> inputs,
                                              const Leg& leg) const {
  std::vector<Tensor> values = constants_;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!values[inputs_[i]].has_value()) values[inputs_[i]] = inputs[i];
  }
  for (const Step& step : steps_) {
    BRAID_ASSIGN_OR_RETURN(std::vector<Tensor> operands,
                           Fetch(values, step.inputs, step.on_host, leg));
    BRAID_ASSIGN_OR_RETURN(std::vector<Tensor> outputs, step.stage->Run(std::move(operands), leg));
    for (size_t i = 0; i < outputs.size(); ++i) values[step.outputs[i]] = std::move(outputs[i]);
    for (Slot slot : step.last_used) values[slot] = {};
  }
  return Fetch(values, results_, to_host_, leg);
}

absl::StatusOr<std::vector<Tensor>> Flow::Fetch(std::vector<Tensor>& values,
                                                const std::vector<Slot>& slots,
                                                const std::vector<bool>& on_host,
                                                const Leg& leg) const {
  std::vector<Tensor> tensors(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == kNoSlot) continue;
    BRAID_RETURN_IF_ERROR(KeepElements(values[slots[i]]));
    if (on_host[i]) BRAID_RETURN_IF_ERROR(relay_.BringToHost(values[slots[i]], leg));
    tensors[i] = values[slots[i]];
  }
  return tensors;
}

std::vector<bool> KeyInputs(const Graph& segment) {
  const std::vector<bool> sources = FindShapeSources(segment);
  std::vector<bool> keys;
  keys.reserve(segment.inputs.size());
  for (ValueId id : segment.inputs) keys.push_back(sources[id]);
  return keys;
}

}  // namespace braid::engine
