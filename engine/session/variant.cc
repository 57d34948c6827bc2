#include "engine/session/variant.h"

#include <algorithm>
#include <utility>

#include "engine/control/leading_segments.h"
#include "engine/ops/communication.h"
#include "engine/ops/infer.h"
#include "engine/passes/partition/localize.h"
#include "engine/passes/partition/parallel.h"
#include "engine/passes/pipeline.h"
#include "engine/passes/precision/widen_halves.h"
#include "engine/passes/simplify/draw_counter.h"

namespace braid::engine {
namespace {

// Leaves this rank's part of an inferred graph that has collectives or pinned nodes.
absl::Status TakeOwnPart(Graph& model, Parallel parallel, Place place, const RankInfo& rank_info) {
  const Node* ranked = FindRankedNode(model);
  if (ranked == nullptr) return absl::OkStatus();
  if (parallel != Parallel::kNone) {
    return Invalid(ranked->Label(),
                   ": a graph that communicates or pins nodes is already written for its ranks, "
                   "and cannot be split");
  }
  WidenPartialSums(model);
  return Localize(model, rank_info.share().rank,
                  rank_info.link != nullptr ? rank_info.places : std::span<const Place>(&place, 1));
}

absl::Status CheckNoControlFlow(const Graph& model) {
  for (const Node& node : model.nodes) {
    if (!node.bodies.empty())
      return Unsupported(node.Label(), ": control flow runs on one rank only");
  }
  return absl::OkStatus();
}

// Ranks that combine their own values draw apart. Those of a split or pinned model act as one.
Seeds SeedsOf(const Graph& model, const CompileContext& context) {
  const bool apart = std::ranges::any_of(model.nodes, Communicates);
  return {context.options.seed, context.rank_info.entropy,
          apart ? context.rank_info.share().rank : 0};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Variant>> Variant::Create(Graph model,
                                                         const std::vector<Memory>& states,
                                                         CompileContext& context,
                                                         Executor& executor) {
  Device& device = context.device;
  const RankInfo& rank_info = context.rank_info;
  const Share share = rank_info.share();
  model.names_are_hints = false;
  SetRankCount(model, share.ranks);
  BRAID_RETURN_IF_ERROR(InferGraphStrictly(model));
  BRAID_RETURN_IF_ERROR(AttachDrawCounter(model, SeedsOf(model, context)));
  ShapeCheck check(model);
  BRAID_RETURN_IF_ERROR(TakeOwnPart(model, context.options.parallel, device.place(), rank_info));

  const Target& target = context.target;
  BRAID_RETURN_IF_ERROR(Simplify(model, context.evaluate, target));
  if (target.traits().computes_halves_in_float32) {
    BRAID_RETURN_IF_ERROR(WidenHalves(model));
  }
  if (rank_info.link != nullptr) BRAID_RETURN_IF_ERROR(CheckNoControlFlow(model));
  const Parallel parallel = share.ranks > 1 ? context.options.parallel : Parallel::kNone;
  std::vector<Plan::Split> splits;
  const Rewrite arrange_weights = [&](Graph& graph) -> absl::Status {
    if (parallel == Parallel::kTensor) {
      BRAID_ASSIGN_OR_RETURN(splits, SplitWeights(graph, share));
    }
    return MergeSiblings(graph, target.traits().merged_weight_bytes);
  };
  BRAID_RETURN_IF_ERROR(Fuse(model, target, arrange_weights));
  if (parallel == Parallel::kData) BRAID_RETURN_IF_ERROR(CheckBatch(model));
  if (!context.fallback) {
    BRAID_RETURN_IF_ERROR(Annotate(absl::StrCat("device ", device.place().ToString()),
                                   CheckImplemented(model, target)));
  }
  std::unique_ptr<Variant> variant(new Variant(std::move(model), std::move(splits)));
  variant->Cut(std::move(check), states, context, executor);
  return variant;
}

Variant::Variant(Graph model, std::vector<Plan::Split> splits)
    : model_(std::move(model)), splits_(std::move(splits)) {}

Variant::~Variant() = default;

void Variant::Cut(ShapeCheck check, const std::vector<Memory>& states, CompileContext& context,
                  Executor& executor) {
  // Ranks agree on one plan for a run.
  if (context.rank_info.link != nullptr || IsOneSegment(model_)) {
    last_ = std::make_unique<Segment>(model_, std::move(check), states, context, executor,
                                      context.rank_info.neighbors);
    return;
  }
  std::vector<Piece> pieces = CutIntoPieces(model_, /*closed=*/true);
  Piece last = std::move(pieces.back());
  pieces.pop_back();
  leading_ = std::make_unique<LeadingSegments>(model_, std::move(check), std::move(pieces), last,
                                               states, context, executor);
  last_ =
      std::make_unique<Segment>(std::move(last.segment), ShapeCheck(), states, context, executor);
}

int64_t Variant::pooled_bytes() const { return leading_ != nullptr ? leading_->pooled_bytes() : 0; }

absl::StatusOr<TensorMap> Variant::RunLeadingSegments(const TensorMap& inputs,
                                                      uint64_t draw_counter,
                                                      const RunContext& run_context) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<Tensor> values,
                         leading_->Run(inputs, draw_counter, run_context));
  return NameInputs(last_->model(), values);
}

Compiler::Result Variant::Compile(const TensorMap& inputs, const RunContext& run_context) {
  if (leading_ == nullptr) return last_->Compile(inputs);
  BRAID_ASSIGN_OR_RETURN(const TensorMap values, RunLeadingSegments(inputs, 0, run_context));
  return last_->Compile(values);
}

absl::StatusOr<ActiveRun> Variant::Bind(const TensorMap& inputs, uint64_t draw_counter,
                                        const TensorMap& outputs, TensorMap* allocated,
                                        RunRequest& request, Timeline* timeline) {
  if (leading_ == nullptr) return last_->Bind(inputs, draw_counter, outputs, allocated, request);
  BRAID_ASSIGN_OR_RETURN(const TensorMap values,
                         RunLeadingSegments(inputs, draw_counter, {request, timeline}));
  return last_->Bind(values, draw_counter, outputs, allocated, request);
}

absl::StatusOr<Segment*> Variant::OnlySegment() const {
  if (leading_ == nullptr) return last_.get();
  return absl::FailedPreconditionError(
      "data settles a size or a branch in the graph, so shapes alone give no plan");
}

}  // namespace braid::engine
