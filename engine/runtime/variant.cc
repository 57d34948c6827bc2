#include "engine/runtime/variant.h"

#include <algorithm>
#include <utility>

#include "engine/ops/communication.h"
#include "engine/ops/infer.h"
#include "engine/passes/draw_counter.h"
#include "engine/passes/localize.h"
#include "engine/passes/parallel/parallel.h"
#include "engine/passes/pipeline.h"
#include "engine/passes/widen_halves.h"
#include "engine/runtime/prelude.h"

namespace braid::engine {
namespace {

// Leaves this rank's part of an inferred graph that has collectives or pinned nodes.
absl::Status TakeOwnPart(Graph& model, Parallel parallel, Place place,
                         const Membership& membership) {
  const Node* ranked = FindRankedNode(model);
  if (ranked == nullptr) return absl::OkStatus();
  if (parallel != Parallel::kNone) {
    return Invalid(ranked->Label(),
                   ": a graph that communicates or pins nodes is already written for its ranks, "
                   "and cannot be split");
  }
  WidenPartialSums(model);
  return Localize(
      model, membership.share().rank,
      membership.link != nullptr ? membership.places : std::span<const Place>(&place, 1));
}

absl::Status CheckNoControlFlow(const Graph& model) {
  for (const Node& node : model.nodes) {
    if (!node.bodies.empty())
      return Unsupported(node.Label(), ": control flow runs on one rank only");
  }
  return absl::OkStatus();
}

// Ranks that combine their own values draw apart. Those of a split or pinned model act as one.
Seeds SeedsOf(const Graph& model, const Workshop& workshop) {
  const bool apart = std::ranges::any_of(model.nodes, Communicates);
  return {workshop.options.seed, workshop.membership.entropy,
          apart ? workshop.membership.share().rank : 0};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Variant>> Variant::Create(Graph model,
                                                         const std::vector<Memory>& states,
                                                         Workshop& workshop, Executor& executor) {
  Device& device = workshop.device;
  const Membership& membership = workshop.membership;
  const Share share = membership.share();
  model.names_are_hints = false;
  SetRankCount(model, share.ranks);
  BRAID_RETURN_IF_ERROR(InferGraphStrictly(model));
  BRAID_RETURN_IF_ERROR(AttachDrawCounter(model, SeedsOf(model, workshop)));
  ShapeCheck check(model);
  BRAID_RETURN_IF_ERROR(TakeOwnPart(model, workshop.options.parallel, device.place(), membership));

  const Implements implements = [&](std::string_view op) { return device.Implements(op); };
  BRAID_RETURN_IF_ERROR(Simplify(model, workshop.evaluate));
  if (device.place().kind == DeviceKind::kCpu) {
    BRAID_RETURN_IF_ERROR(WidenHalves(model));
  }
  if (membership.link != nullptr) BRAID_RETURN_IF_ERROR(CheckNoControlFlow(model));
  const Parallel parallel = share.ranks > 1 ? workshop.options.parallel : Parallel::kNone;
  std::vector<Plan::Split> splits;
  const Rewrite arrange_weights = [&](Graph& graph) -> absl::Status {
    if (parallel == Parallel::kTensor) {
      BRAID_ASSIGN_OR_RETURN(splits, SplitWeights(graph, share));
    }
    // Merging copies the weights, which pays while a call's own cost is a share of the product's.
    return MergeSiblings(graph, int64_t{device.shares_host_memory() ? 2 : 32} << 20);
  };
  BRAID_RETURN_IF_ERROR(Fuse(model, implements, arrange_weights));
  if (parallel == Parallel::kData) BRAID_RETURN_IF_ERROR(CheckBatch(model));
  if (!workshop.fallback) {
    BRAID_RETURN_IF_ERROR(Annotate(absl::StrCat("device ", device.place().ToString()),
                                   CheckImplemented(model, implements)));
  }
  std::unique_ptr<Variant> variant(new Variant(std::move(model), std::move(splits)));
  variant->Cut(std::move(check), states, workshop, executor);
  return variant;
}

Variant::Variant(Graph model, std::vector<Plan::Split> splits)
    : model_(std::move(model)), splits_(std::move(splits)) {}

Variant::~Variant() = default;

void Variant::Cut(ShapeCheck check, const std::vector<Memory>& states, Workshop& workshop,
                  Executor& executor) {
  // Ranks agree on one plan for a run.
  if (workshop.membership.link != nullptr || IsOneSegment(model_)) {
    last_ = std::make_unique<Segment>(model_, std::move(check), states, workshop, executor,
                                      workshop.membership.neighbors);
    return;
  }
  std::vector<Piece> pieces = CutIntoPieces(model_, /*closed=*/true);
  Piece last = std::move(pieces.back());
  pieces.pop_back();
  prelude_ = std::make_unique<Prelude>(model_, std::move(check), std::move(pieces), last, states,
                                       workshop, executor);
  last_ =
      std::make_unique<Segment>(std::move(last.segment), ShapeCheck(), states, workshop, executor);
}

int64_t Variant::pooled_bytes() const { return prelude_ != nullptr ? prelude_->pooled_bytes() : 0; }

absl::StatusOr<TensorMap> Variant::RunPrelude(const TensorMap& inputs, uint64_t draw_counter,
                                              const Leg& leg) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<Tensor> values,
                         prelude_->Run(inputs, draw_counter, leg));
  return NameInputs(last_->model(), values);
}

Compiler::Result Variant::Compile(const TensorMap& inputs, const Leg& leg) {
  if (prelude_ == nullptr) return last_->Compile(inputs);
  BRAID_ASSIGN_OR_RETURN(const TensorMap values, RunPrelude(inputs, 0, leg));
  return last_->Compile(values);
}

absl::StatusOr<ActiveRun> Variant::Bind(const TensorMap& inputs, uint64_t draw_counter,
                                        const TensorMap& outputs, TensorMap* allocated,
                                        RunRequest& request, Timeline* timeline) {
  if (prelude_ == nullptr) return last_->Bind(inputs, draw_counter, outputs, allocated, request);
  BRAID_ASSIGN_OR_RETURN(const TensorMap values,
                         RunPrelude(inputs, draw_counter, {request, timeline}));
  return last_->Bind(values, draw_counter, outputs, allocated, request);
}

absl::StatusOr<Segment*> Variant::OnlySegment() const {
  if (prelude_ == nullptr) return last_.get();
  return absl::FailedPreconditionError(
      "data settles a size or a branch in the graph, so shapes alone give no plan");
}

}  // namespace braid::engine
