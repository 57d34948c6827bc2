#include "engine/ops/communication.h"

#include <algorithm>
#include <utility>

#include "engine/core/collective.h"
#include "engine/core/dtype.h"
#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/registry.h"

namespace braid::engine {
namespace {

// A symbol until a session settles it.
absl::StatusOr<Dim> Ranks(const InferContext& context) {
  if (!context.node().Has("ranks")) return Dim::Symbol("$ranks");
  const int64_t ranks = context.node().Int("ranks");
  if (ranks < 1) return Invalid("attribute \"ranks\" must be positive, not ", ranks);
  return Dim(ranks);
}

absl::Status CheckReduction(const InferContext& context) {
  const std::string& name = context.node().String("reduction");
  const std::optional<Reduction> reduction = ReductionNamed(name);
  if (!reduction) {
    return Invalid("the reduction must be sum, mean, min or max, not \"", name, "\"");
  }
  const bool orders = reduction == Reduction::kMin || reduction == Reduction::kMax;
  return context.RequireType(0, orders ? InferContext::kAnyType : InferContext::kNumbers);
}

// Elements are not followed: each rank has its own.
absl::Status InferAlike(InferContext& context) {
  for (std::string_view name : {"root", "from", "to"}) {
    if (context.node().Has(name) && context.node().Int(name) < 0) {
      return Invalid("\"", name, "\" is ", context.node().Int(name), ", but ranks count from 0");
    }
  }
  context.SetOutput(0, context.dtype(0), context.shape(0));
  return absl::OkStatus();
}

absl::Status InferAllReduce(InferContext& context) {
  BRAID_RETURN_IF_ERROR(CheckReduction(context));
  return InferAlike(context);
}

absl::Status InferSend(InferContext& context) {
  if (const int64_t to = context.node().Int("to"); to == context.node().Int("from")) {
    return Invalid("rank ", to, " cannot send to itself");
  }
  return InferAlike(context);
}

// The input's shape, with another extent along the axis.
template <absl::StatusOr<Dim> (*kResize)(InferContext&, const Dim& extent, const Dim& ranks)>
absl::Status InferAlongAxis(InferContext& context) {
  if (context.node().Has("reduction")) BRAID_RETURN_IF_ERROR(CheckReduction(context));
  BRAID_ASSIGN_OR_RETURN(const Dim ranks, Ranks(context));
  MaybeDims shape = context.shape(0);
  if (shape) {
    BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(shape->size()));
    BRAID_ASSIGN_OR_RETURN((*shape)[axis], kResize(context, (*shape)[axis], ranks));
  }
  context.SetOutput(0, context.dtype(0), std::move(shape));
  return absl::OkStatus();
}

absl::StatusOr<Dim> Gathered(InferContext& context, const Dim& extent, const Dim& ranks) {
  if (!context.node().Has("extents")) return extent * ranks;
  int64_t total = 0;
  for (int64_t part : context.node().Ints("extents")) {
    if (part < 0 || __builtin_add_overflow(total, part, &total)) {
      return Invalid("attribute \"extents\" holds ", part, ", which is no possible extent");
    }
  }
  return Dim(total);
}

absl::StatusOr<Dim> Scattered(InferContext& context, const Dim& extent, const Dim& ranks) {
  if (extent.is_number() && ranks.is_number() && extent.number() % ranks.number() != 0) {
    return Invalid("axis ", context.node().Int("axis"), " of ", context.ShapeText(0),
                   " does not divide among ", ranks.number(), " ranks");
  }
  return Dim::FloorDiv(extent, ranks);
}

absl::StatusOr<Dim> Exchanged(InferContext& context, const Dim& extent, const Dim& ranks) {
  BRAID_RETURN_IF_ERROR(Scattered(context, extent, ranks).status());
  return extent;
}

absl::Status InferRank(InferContext& context) {
  context.SetOutput(0, kInt64, Dims());
  return absl::OkStatus();
}

absl::Status InferElsewhere(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(const auto list, context.ReadList(0));
  MaybeDims shape;
  if (list) {
    shape.emplace();
    for (const std::optional<Dim>& dim : *list) shape->push_back(dim ? *dim : context.Fresh());
  }
  context.SetOutput(0, static_cast<DType>(context.node().Int("dtype")), std::move(shape));
  return absl::OkStatus();
}

}  // namespace

bool Communicates(const Node& node) { return SchemaOf(node).kind == Schema::kCommunication; }

std::vector<Schema> CommunicationSchemas() {
  const AttributeSpec axis{"axis", 0};
  const AttributeSpec ranks{"ranks", 0, AttributeSpec::kOptional};
  const AttributeSpec reduction{"reduction", "sum"};
  const AttributeSpec extents{"extents", std::vector<int64_t>(), AttributeSpec::kOptional};
  const auto rank = [](std::string_view name) {
    return AttributeSpec{name, 0, AttributeSpec::kRequired};
  };
  std::vector<Schema> schemas = {
      {.op = "AllReduce", .attributes = {reduction}, .infer = InferAllReduce},
      {.op = "AllGather", .attributes = {axis, ranks, extents}, .infer = InferAlongAxis<Gathered>},
      {.op = "ReduceScatter",
       .attributes = {axis, ranks, reduction},
       .infer = InferAlongAxis<Scattered>},
      {.op = "AllToAll", .attributes = {axis, ranks}, .infer = InferAlongAxis<Exchanged>},
      {.op = "Broadcast", .attributes = {{"root", 0}}, .infer = InferAlike},
      {.op = "Send", .attributes = {rank("from"), rank("to")}, .infer = InferSend},
      {.op = "Recv", .attributes = {{"from", 0, AttributeSpec::kOptional}}, .infer = InferAlike},
      {.op = kRankOp, .min_inputs = 0, .max_inputs = 0, .infer = InferRank},
      {.op = kElsewhereOp,
       .attributes = {{"dtype", 0, AttributeSpec::kRequired}},
       .shape_inputs = {0},
       .infer = InferElsewhere},
  };
  for (Schema& schema : schemas) schema.kind = Schema::kCommunication;
  return schemas;
}

}  // namespace braid::engine
