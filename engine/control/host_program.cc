#include "engine/control/host_program.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "engine/control/host_ops.h"
#include "engine/core/deferred.h"

namespace braid::engine {
namespace {

class SegmentOp final : public HostOp {
 public:
  SegmentOp(std::unique_ptr<Segment> segment, std::vector<bool> to_host, SegmentRunner& runner)
      : segment_(std::move(segment)), to_host_(std::move(to_host)), runner_(runner) {}

  std::vector<bool> ReadsOnHost() const override { return KeyInputs(segment_->model()); }

  absl::StatusOr<std::vector<Tensor>> Run(std::vector<Tensor> inputs,
                                          const RunContext& run_context) const override {
    return runner_.Run(*segment_, inputs, to_host_, run_context);
  }

 private:
  const std::unique_ptr<Segment> segment_;
  const std::vector<bool> to_host_;
  SegmentRunner& runner_;
};

std::unique_ptr<HostOp> MakeOp(Piece& piece, std::vector<bool> to_host,
                               const std::vector<Memory>& states, SegmentRunner& runner) {
  if (piece.on_host) return MakeHostOp(*piece.on_host, to_host, runner);
  std::vector<Memory> own = piece.segment.states.empty() ? std::vector<Memory>() : states;
  return std::make_unique<SegmentOp>(
      runner.NewSegment(std::move(piece.segment), std::move(own), piece.role), std::move(to_host),
      runner);
}

}  // namespace

HostProgram::HostProgram(const Graph& graph, std::vector<Piece> pieces,
                         std::vector<ValueId> results, std::vector<bool> to_host,
                         const std::vector<Memory>& states, SegmentRunner& runner)
    : runner_(runner), to_host_(std::move(to_host)) {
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
    Call& call = calls_.emplace_back();
    std::vector<bool> outputs_to_host;
    for (ValueId id : piece.outputs) {
      call.outputs.push_back(slot_of(id, &call.last_used));
      outputs_to_host.push_back(on_host[call.outputs.back()]);
    }
    call.op = MakeOp(piece, std::move(outputs_to_host), states, runner);
    call.on_host = call.op->ReadsOnHost();
    for (size_t i = 0; i < piece.inputs.size(); ++i) {
      call.inputs.push_back(slot_of(piece.inputs[i], &call.last_used));
      if (call.on_host[i] && call.inputs[i] != kNoSlot) on_host[call.inputs[i]] = true;
    }
  }
  std::ranges::reverse(calls_);
  for (ValueId id : graph.inputs) {
    inputs_.push_back(slot_of(id));
    reads_on_host_.push_back(on_host[inputs_.back()]);
  }
}

HostProgram::HostProgram(const Graph& body, std::vector<bool> to_host, SegmentRunner& runner)
    : HostProgram(body, CutIntoPieces(body, /*closed=*/false), body.Results(), std::move(to_host),
                  {}, runner) {}

absl::StatusOr<std::vector<Tensor>> HostProgram::Run(std::span<const Tensor> inputs,
                                                     const RunContext& run_context) const {
  std::vector<Tensor> values = constants_;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!values[inputs_[i]].has_value()) values[inputs_[i]] = inputs[i];
  }
  for (const Call& call : calls_) {
    BRAID_ASSIGN_OR_RETURN(std::vector<Tensor> operands,
                           Fetch(values, call.inputs, call.on_host, run_context));
    BRAID_ASSIGN_OR_RETURN(std::vector<Tensor> outputs,
                           call.op->Run(std::move(operands), run_context));
    for (size_t i = 0; i < outputs.size(); ++i) values[call.outputs[i]] = std::move(outputs[i]);
    for (Slot slot : call.last_used) values[slot] = {};
  }
  return Fetch(values, results_, to_host_, run_context);
}

absl::StatusOr<std::vector<Tensor>> HostProgram::Fetch(std::vector<Tensor>& values,
                                                       const std::vector<Slot>& slots,
                                                       const std::vector<bool>& on_host,
                                                       const RunContext& run_context) const {
  std::vector<Tensor> tensors(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == kNoSlot) continue;
    BRAID_RETURN_IF_ERROR(KeepElements(values[slots[i]]));
    if (on_host[i]) BRAID_RETURN_IF_ERROR(runner_.BringToHost(values[slots[i]], run_context));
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
