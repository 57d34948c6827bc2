#include "engine/session/roles.h"

#include <algorithm>

#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/partition/localize.h"
#include "engine/passes/partition/parallel.h"

namespace braid::engine {
namespace {

// Among several segments, only one that multiplies repays gathering its rows.
bool SplitsItsBatch(const Graph& segment) {
  const auto multiplies = [](const Node& node) {
    return SchemaOf(node).flops_per_element != nullptr;
  };
  return std::ranges::any_of(segment.nodes, multiplies) && CheckBatch(segment).ok();
}

}  // namespace

absl::Status AssignRoles(std::vector<Piece>& pieces, const CompileContext& context) {
  const RankInfo& ranks = context.rank_info;
  const Parallel parallel = context.options.parallel;
  const bool is_whole_model = pieces.size() == 1;
  SegmentRole& last = pieces.back().role;
  last.is_whole_model = is_whole_model;
  if (ranks.share().ranks == 1) return absl::OkStatus();
  if (is_whole_model && parallel == Parallel::kData) {
    BRAID_RETURN_IF_ERROR(CheckBatch(pieces[0].segment));
  }
  for (Piece& piece : pieces) {
    if (piece.on_host) continue;
    // In a graph that is written for its ranks, one may have no part in another's messages.
    piece.role.meets = is_whole_model || parallel == Parallel::kNone ||
                       FindRankedNode(piece.segment) != nullptr ||
                       (parallel == Parallel::kData && SplitsItsBatch(piece.segment));
    if (piece.role.meets) piece.role.parallel = parallel;
  }
  const auto meets = [](const Piece& piece) { return piece.role.meets; };
  const bool is_split = std::ranges::any_of(pieces, meets);
  if (!is_split && ranks.gives_outputs) {
    WarningsOf(context.options)(
        "every rank runs the whole model, since nothing outside its branches and loops can be "
        "split");
  }
  // So all ranks end with one outcome, and a run that has passed its turn on needs no more frames.
  last.meets = last.is_last_meeting = true;
  last.ends_on_last_rank = ranks.forwards_outputs && last.parallel == Parallel::kPipeline;
  last.gives_outputs = ranks.gives_outputs || last.ends_on_last_rank;
  for (Piece& piece : pieces) {
    if (piece.role.parallel != Parallel::kPipeline) continue;
    BRAID_RETURN_IF_ERROR(
        Localize(piece.segment, ranks.share().rank, ranks.places, piece.role.ends_on_last_rank));
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
