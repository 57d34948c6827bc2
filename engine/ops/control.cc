// If, Loop, Scan and SequenceMap. Their bodies take their types and shapes from the node's inputs.

#include <algorithm>
#include <utility>

#include "engine/core/list_type.h"
#include "engine/graph/bodies.h"
#include "engine/graph/print.h"
#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/lists.h"

namespace braid::engine {
namespace {

using Context = InferContext;

// After this many passes over a loop's body, the carried values give up their shapes.
constexpr int kMaxWidenings = 4;

// All that is left of a body whose shapes are impossible.
constexpr std::string_view kUnreachableOp = "Unreachable";

absl::Status CheckSignature(const Node& node, size_t bodies, int formals, size_t results) {
  if (node.bodies.size() != bodies) {
    return Invalid("has no body: in C++, call GraphBuilder::If or GraphBuilder::Loop");
  }
  for (const auto& body : node.bodies) {
    if (const int64_t taken = std::ssize(body->inputs) - node.captures; taken != formals) {
      return Invalid("a body takes ", taken, " inputs, but is given ", formals);
    }
    if (body->outputs.size() != results) {
      return Invalid("a body has ", body->outputs.size(), " outputs, but must have ", results);
    }
  }
  return absl::OkStatus();
}

absl::Status RequireInputs(const Context& context, int first) {
  for (int index = first; index < context.input_count(); ++index) {
    if (!context.has_input(index)) return Invalid("input ", index, " is required");
  }
  return absl::OkStatus();
}

const Facts& Result(const Graph& body, size_t index) {
  return body.facts(body.outputs[index].value);
}

std::optional<bool> TruthOf(const Facts& facts) {
  if (!facts.elements || facts.elements->size() != 1 || !facts.elements->front().is_number()) {
    return std::nullopt;
  }
  return facts.elements->front() != 0;
}

bool IsSomeTrips(const Dim& trips) { return trips.is_number() && trips.number() > 0; }

// Replaces a body that has failed its inference by one that repeats the fault in any run that
// reaches it, so that no rewrite meets the rest. It fails if more than shapes are at fault.
absl::Status MakeUnreachable(Context& context, int index, std::span<const Facts> formals,
                             const absl::Status& fault) {
  if (!absl::IsInvalidArgument(fault) || context.rigor() == Rigor::kEveryFault) return fault;
  const Node& node = context.node();
  Graph typed = *node.bodies[index];
  if (typed.nodes.size() == 1 && typed.nodes[0].op == kUnreachableOp) return absl::OkStatus();
  EditWithBodies(typed, [](Graph& body) {
    for (Value& value : body.values) value.facts = {value.facts.dtype};
  });
  for (int i = 0, own = static_cast<int>(formals.size()); i < std::ssize(typed.inputs); ++i) {
    typed.values[typed.inputs[i]].facts.dtype =
        i < own ? formals[i].dtype : context.dtype(OwnInputs(node) + i - own);
  }
  Constraints types_only(Rigor::kEveryFault);
  if (!InferNodes(typed, types_only).ok()) return fault;

  Graph body;
  const auto like = [&](ValueId id) {
    return body.AddValue(typed.values[id].name, {typed.facts(id).dtype});
  };
  for (ValueId id : typed.inputs) body.inputs.push_back(like(id));
  for (const Graph::Output& output : typed.outputs) {
    body.outputs.push_back({output.name, like(output.value)});
  }
  body.nodes = {{node.name,
                 std::string(kUnreachableOp),
                 {},
                 body.Results(),
                 {{"fault", std::string(fault.message())}}}};
  context.SetBody(index, std::move(body));
  return absl::OkStatus();
}

absl::Status InferUnreachable(Context& context) { return Invalid(context.node().String("fault")); }

absl::Status InferIf(Context& context) {
  const Node& node = context.node();
  BRAID_RETURN_IF_ERROR(CheckSignature(node, 2, 0, node.outputs.size()));
  if (OwnInputs(node) != 1 || !node.HasInput(0)) return Invalid("needs one input, its condition");
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kBools));
  BRAID_RETURN_IF_ERROR(context.RequireOneElement(0));
  const std::optional<bool> truth = TruthOf(context.input(0));
  std::vector<const Graph*> sound;
  std::vector<const Graph*> possible;
  for (int index : {0, 1}) {
    const bool may_run = truth != (index == 1);
    absl::StatusOr<Graph> body = context.InferBody(index, {}, context.rigor());
    if (body.ok()) {
      context.SetBody(index, *std::move(body));
      sound.push_back(node.bodies[index].get());
      if (may_run) possible.push_back(sound.back());
      continue;
    }
    const bool must_run = may_run && (truth || (index == 1 && possible.empty()));
    absl::Status status = must_run ? body.status() : absl::OkStatus();
    if (!must_run && !truth && context.rigor() >= Rigor::kEveryBody) {
      status = MakeUnreachable(context, index, {}, body.status());
    }
    BRAID_RETURN_IF_ERROR(Annotate(index == 0 ? "then branch" : "else branch", status));
  }
  // Rewrites rely on what inference settles, so they must not meet a branch that it gave up on.
  if (truth && sound.size() == 1) context.SetBody(*truth ? 1 : 0, *sound.front());
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    const DType dtype = Result(*sound.front(), i).dtype;
    if (dtype != Result(*sound.back(), i).dtype) {
      return Invalid("output ", i, " is ", FactsToString(Result(*sound.front(), i)),
                     " in one branch and ", FactsToString(Result(*sound.back(), i)),
                     " in the other");
    }
    const Facts& a = Result(*possible.front(), i);
    const Facts& b = Result(*possible.back(), i);
    const bool same = (truth || sound.size() == 2) && a.elements == b.elements;
    context.SetOutput(i, dtype, CommonShape(context, a, b), same ? a.elements : std::nullopt);
  }
  return absl::OkStatus();
}

// The body of a Loop or a Scan, whose first outputs are the node's carried values.
class Repeated {
 public:
  // Of the body's `formals`, `count` from `first` on are carried, and start with these facts. They
  // come back as its results from `first_result` on.
  Repeated(Context& context, std::vector<Facts> formals, int first, int count, int first_result)
      : context_(context),
        formals_(std::move(formals)),
        first_(first),
        count_(count),
        first_result_(first_result) {
    for (int i = 0; i < count; ++i) {
      Facts& carried = formals_[first + i];
      carried = {carried.dtype, carried.shape};
      initial_.push_back(carried.shape);
    }
  }

  // Infers the body, and sets the carried outputs.
  absl::Status Infer(bool must_run) {
    if (const absl::Status status = FindFixedPoint(); !status.ok()) {
      // The last of these checks the carried types.
      const bool fails_only_a_run =
          context_.rigor() == Rigor::kWhatMustRun ||
          (!must_run && MakeUnreachable(context_, 0, formals_, status).ok() &&
           Widen(*context_.node().bodies[0]).ok());
      if (!fails_only_a_run) return Annotate("body", status);
      failed_ = true;
    }
    for (int i = 0; i < count_; ++i) {
      const Facts& carried = formals_[first_ + i];
      context_.SetOutput(
          i, carried.dtype,
          failed_ ? std::nullopt : CommonShape(context_, carried, {carried.dtype, initial_[i]}));
    }
    return absl::OkStatus();
  }

  // Sets an output that joins `trips` results of the body along `axis`.
  absl::Status Stack(int output, const Dim& trips, int64_t axis) {
    const Facts& slice = Result(*context_.node().bodies[0], first_result_ + output);
    if (IsList(slice.dtype)) return Invalid("cannot stack ", TypeText(slice.dtype));
    MaybeDims shape = Refreshed(context_, failed_ ? std::nullopt : slice.shape);
    if (shape) {
      BRAID_ASSIGN_OR_RETURN(const int at, NormalizeAxis(axis, shape->size() + 1));
      shape->insert(shape->begin() + at, trips);
    }
    context_.SetOutput(output, slice.dtype, shape);
    return absl::OkStatus();
  }

 private:
  absl::Status FindFixedPoint() {
    // The shapes of the first iteration may well contradict a branch that is for later ones.
    const Rigor trial = std::min(context_.rigor(), Rigor::kLoopsToo);
    for (int pass = 1;; ++pass) {
      BRAID_ASSIGN_OR_RETURN(Graph body, context_.InferBody(0, formals_, trial));
      BRAID_ASSIGN_OR_RETURN(const bool widened, Widen(body));
      if (widened) {
        for (int i = 0; pass >= kMaxWidenings && i < count_; ++i) formals_[first_ + i].shape = {};
        continue;
      }
      if (trial != context_.rigor()) {
        BRAID_ASSIGN_OR_RETURN(body, context_.InferBody(0, formals_, context_.rigor()));
      }
      context_.SetBody(0, std::move(body));
      return absl::OkStatus();
    }
  }

  // Forgets whatever an iteration may change, and says whether there was any such thing.
  absl::StatusOr<bool> Widen(const Graph& body) {
    bool widened = false;
    for (int i = 0; i < count_; ++i) {
      Facts& carried = formals_[first_ + i];
      const Facts& next = Result(body, first_result_ + i);
      if (next.dtype != carried.dtype) {
        return Invalid("carried value ", i, " starts as ", FactsToString(carried),
                       ", but comes back as ", FactsToString(next));
      }
      if (!carried.shape) continue;
      if (HasNoItems(carried) && !HasNoItems(next)) {
        initial_[i] = next.shape;
        carried.shape = Refreshed(context_, CommonShape(context_, carried, next));
        widened = true;
        continue;
      }
      if (!next.shape || next.shape->size() != carried.shape->size()) {
        carried.shape.reset();
        widened = true;
        continue;
      }
      for (size_t axis = 0; axis < next.shape->size(); ++axis) {
        Dim& dim = (*carried.shape)[axis];
        // One that is no longer the initial extent stands for any.
        if (dim == (*next.shape)[axis] || dim != initial_[i].value()[axis]) continue;
        dim = context_.Fresh();
        widened = true;
      }
    }
    return widened;
  }

  Context& context_;
  std::vector<Facts> formals_;
  const int first_;
  const int count_;
  const int first_result_;
  std::vector<MaybeDims> initial_;
  bool failed_ = false;
};

absl::Status InferLoop(Context& context) {
  const Node& node = context.node();
  const int carried = OwnInputs(node) - 2;
  if (carried < 0) return Invalid("needs a trip count and a condition, even if they are omitted");
  if (std::ssize(node.outputs) < carried) return Invalid("has fewer outputs than carried values");
  BRAID_RETURN_IF_ERROR(CheckSignature(node, 1, 2 + carried, 1 + node.outputs.size()));
  BRAID_RETURN_IF_ERROR(RequireInputs(context, 2));
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kBools));
  for (int index : {0, 1}) BRAID_RETURN_IF_ERROR(context.RequireOneElement(index));

  BRAID_ASSIGN_OR_RETURN(const Tensor yes, FromPublic(Tensor::FromValues<bool>({}, {true})));
  std::vector<Facts> formals = {{kInt64, Dims()}, Facts::Of(yes)};
  for (int i = 0; i < carried; ++i) formals.push_back(context.input(2 + i));
  Repeated body(context, std::move(formals), 2, carried, 1);
  const MaybeDims limit = node.HasInput(0) ? context.input(0).elements : std::nullopt;
  const bool starts = !node.HasInput(1) || TruthOf(context.input(1)) == true;
  BRAID_RETURN_IF_ERROR(
      body.Infer(starts && (!node.HasInput(0) || (limit && IsSomeTrips(limit->front())))));

  const Facts& go_on = Result(*node.bodies[0], 0);
  if (const Dim count = Product(go_on.shape.value_or(Dims()));
      go_on.dtype != kBool || (count.is_number() && count != 1)) {
    return Invalid("the body's condition is ", FactsToString(go_on), ", but must be one bool");
  }
  const bool counted = starts && TruthOf(go_on) == true;
  Dim trips = counted && limit ? Dim::Max(limit->front(), 0) : context.Fresh();
  // Exporters write "no limit" as the largest integer.
  if (trips.is_number() && trips.number() > kMaxTensorBytes) trips = context.Fresh();
  for (int i = carried; i < std::ssize(node.outputs); ++i) {
    BRAID_RETURN_IF_ERROR(body.Stack(i, trips, 0));
  }
  return absl::OkStatus();
}

// Gives a list attribute its default, of a zero for each value.
absl::Status SettleList(Context& context, std::string_view attribute, int count) {
  const Node& node = context.node();
  if (!node.Has(attribute)) context.Settle(attribute, std::vector<int64_t>(count));
  const std::vector<int64_t>& list = node.Ints(attribute);
  if (std::ssize(list) != count) {
    return Invalid(attribute, " has ", list.size(), " elements, but must have ", count);
  }
  if (attribute.ends_with("directions") &&
      std::ranges::any_of(list, [](int64_t way) { return way != 0 && way != 1; })) {
    return Invalid(attribute, " may hold only 0 and 1");
  }
  return absl::OkStatus();
}

absl::Status InferScan(Context& context) {
  const Node& node = context.node();
  BRAID_ASSIGN_OR_RETURN(const int64_t count, context.Count("num_scan_inputs"));
  const int scanned = static_cast<int>(count);
  const int carried = OwnInputs(node) - scanned;
  const int stacked = static_cast<int>(node.outputs.size()) - carried;
  if (carried < 0) return Invalid("has fewer inputs than num_scan_inputs");
  if (stacked < 0) return Invalid("has fewer outputs than carried values");
  BRAID_RETURN_IF_ERROR(CheckSignature(node, 1, OwnInputs(node), node.outputs.size()));
  BRAID_RETURN_IF_ERROR(RequireInputs(context, 0));
  BRAID_RETURN_IF_ERROR(SettleList(context, "scan_input_axes", scanned));
  BRAID_RETURN_IF_ERROR(SettleList(context, "scan_input_directions", scanned));
  BRAID_RETURN_IF_ERROR(SettleList(context, "scan_output_axes", stacked));
  BRAID_RETURN_IF_ERROR(SettleList(context, "scan_output_directions", stacked));

  std::vector<Facts> formals;
  formals.reserve(OwnInputs(node));
  for (int i = 0; i < OwnInputs(node); ++i) formals.push_back({context.dtype(i), context.shape(i)});
  std::optional<Dim> trips;
  int first = 0;
  for (int i = 0; i < scanned; ++i) {
    BRAID_RETURN_IF_ERROR(RequireTensor(context, carried + i));
    MaybeDims& shape = formals[carried + i].shape;
    if (!shape) continue;
    BRAID_ASSIGN_OR_RETURN(const int axis,
                           NormalizeAxis(node.Ints("scan_input_axes")[i], shape->size()));
    if (!trips) first = i;
    trips = trips ? context.Unify(*trips, (*shape)[axis]) : (*shape)[axis];
    if (!trips) {
      return Invalid("scanned inputs differ in length: ", context.ShapeText(carried + first),
                     " and ", context.ShapeText(carried + i));
    }
    shape->erase(shape->begin() + axis);
  }
  if (!trips) trips = context.Fresh();
  Repeated body(context, std::move(formals), 0, carried, 0);
  BRAID_RETURN_IF_ERROR(body.Infer(IsSomeTrips(*trips)));
  for (int i = 0; i < stacked; ++i) {
    BRAID_RETURN_IF_ERROR(body.Stack(carried + i, *trips, node.Ints("scan_output_axes")[i]));
  }
  return absl::OkStatus();
}

// The body gets an item of each sequence, and each tensor whole.
absl::Status InferSequenceMap(Context& context) {
  const Node& node = context.node();
  BRAID_RETURN_IF_ERROR(CheckSignature(node, 1, OwnInputs(node), node.outputs.size()));
  BRAID_RETURN_IF_ERROR(RequireInputs(context, 0));
  if (OwnInputs(node) < 1) return Invalid("needs a sequence");
  BRAID_RETURN_IF_ERROR(RequireSequence(context, 0));
  const Dim length = LengthOfList(context, context.input(0));
  std::vector<Facts> formals;
  for (int i = 0; i < OwnInputs(node); ++i) {
    const Facts& given = context.input(i);
    if (!IsSequence(given.dtype)) {
      BRAID_RETURN_IF_ERROR(RequireTensor(context, i));
      formals.push_back({given.dtype, given.shape});
      continue;
    }
    if (const Dim own = LengthOfList(context, given); !context.Unify(length, own)) {
      return Invalid("sequences differ in length: ", length.ToString(), " and ", own.ToString());
    }
    formals.push_back(ItemOfList(context, given));
  }
  absl::StatusOr<Graph> body = context.InferBody(0, formals, context.rigor());
  if (!body.ok()) return Annotate("body", body.status());
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    const Facts& item = Result(*body, i);
    if (IsList(item.dtype)) return Invalid("a sequence cannot hold ", TypeText(item.dtype));
    context.SetOutput(i, SequenceOf(item.dtype),
                      ShapeOfList(length, Refreshed(context, item.shape)));
  }
  context.SetBody(0, *std::move(body));
  return absl::OkStatus();
}

}  // namespace

std::vector<Schema> ControlSchemas() {
  const auto of = [](std::string_view op, absl::Status (*infer)(Context&),
                     std::vector<AttributeSpec> attributes, std::vector<int> shape_inputs) {
    return Schema{.op = op,
                  .kind = Schema::kControl,
                  .min_inputs = 0,
                  .max_inputs = Schema::kAnyNumber,
                  .max_outputs = Schema::kAnyNumber,
                  .attributes = std::move(attributes),
                  .shape_inputs = std::move(shape_inputs),
                  .infer = infer};
  };
  const auto list = [](std::string_view name) {
    return AttributeSpec{name, std::vector<int64_t>(), AttributeSpec::kOptional};
  };
  return {
      of("If", InferIf, {}, {0}),
      of("Loop", InferLoop, {}, {}),
      of("SequenceMap", InferSequenceMap, {}, {}),
      of("Scan", InferScan,
         {{"num_scan_inputs", 0, AttributeSpec::kRequired},
          list("scan_input_axes"),
          list("scan_input_directions"),
          list("scan_output_axes"),
          list("scan_output_directions")},
         {}),
      {.op = kUnreachableOp,
       .kind = Schema::kFused,
       .min_inputs = 0,
       .max_inputs = 0,
       .max_outputs = Schema::kAnyNumber,
       .attributes = {{"fault", "", AttributeSpec::kRequired}},
       .infer = InferUnreachable},
  };
}

}  // namespace braid::engine
