// Operators that compute each element from the same element of their broadcast inputs.

#include <optional>
#include <string>

#include "engine/core/first_real.h"
#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/random.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;

// The tests of extents by which models choose a branch.
std::optional<Dim> FollowNumbers(std::string_view op, int64_t a, int64_t b) {
  if (op == "Less") return a < b;
  if (op == "LessOrEqual") return a <= b;
  if (op == "Greater") return a > b;
  if (op == "GreaterOrEqual") return a >= b;
  if (op == "And") return a != 0 && b != 0;
  if (op == "Or") return a != 0 || b != 0;
  if (op == "Mod" && a >= 0 && b > 0) return a % b;
  return std::nullopt;
}

// One element of shape arithmetic, where it can be followed.
std::optional<Dim> Follow(std::string_view op, const Dims& x) {
  if (op == "Neg") return 0 - x[0];
  if (op == "Not" && x[0].is_number()) return x[0] == 0;
  if (x.size() < 2) return std::nullopt;
  if (op == "Where") {
    if (!x[0].is_number()) return std::nullopt;
    return x[0] != 0 ? x[1] : x[2];
  }
  if (x.size() > 2) return std::nullopt;
  if (op == "Add") return x[0] + x[1];
  if (op == "Sub") return x[0] - x[1];
  if (op == "Mul") return x[0] * x[1];
  if (op == "Min") return Dim::Min(x[0], x[1]);
  if (op == "Max") return Dim::Max(x[0], x[1]);
  // Integer division truncates, which is rounding down only for these.
  if (op == "Div" && x[0].IsNonNegative() && x[1].IsNonNegative() && x[1] != 0) {
    return Dim::FloorDiv(x[0], x[1]);
  }
  if (op == "Equal") {
    if (x[0] == x[1]) return 1;
    if ((x[0] - x[1] - 1).IsNonNegative() || (x[1] - x[0] - 1).IsNonNegative()) return 0;
  }
  if (!x[0].is_number() || !x[1].is_number()) return std::nullopt;
  return FollowNumbers(op, x[0].number(), x[1].number());
}

MaybeDims FollowElements(const Context& context, const Dims& shape) {
  const Dim count = Product(shape);
  if (!count.is_number() || count.number() < 0 || count.number() > kMaxFollowedElements) {
    return std::nullopt;
  }
  Dims result;
  for (int64_t i = 0; i < count.number(); ++i) {
    Dims operands;
    for (int index = 0; index < context.input_count(); ++index) {
      if (!context.has_input(index)) return std::nullopt;
      const MaybeDims& elements = context.input(index).elements;
      if (!elements || (elements->size() != 1 && count != std::ssize(*elements)))
        return std::nullopt;
      operands.push_back((*elements)[elements->size() == 1 ? 0 : i]);
    }
    std::optional<Dim> element = Follow(context.node().op, operands);
    if (!element) return std::nullopt;
    result.push_back(*std::move(element));
  }
  return result;
}

absl::Status SetBroadcastOutput(Context& context, DType dtype) {
  Dims shape;
  bool ranked = true;
  for (int index = 0; index < context.input_count(); ++index) {
    if (const MaybeDims& operand = context.shape(index)) {
      BRAID_ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, *operand));
    } else {
      ranked = false;
    }
  }
  if (ranked) {
    context.SetOutput(0, dtype, shape, FollowElements(context, shape));
  } else {
    context.SetOutput(0, dtype, std::nullopt);
  }
  return absl::OkStatus();
}

template <Context::TypeClass kTypes>
absl::Status InferArithmetic(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, context.input_count() - 1, kTypes));
  return SetBroadcastOutput(context, context.dtype(0));
}

template <Context::TypeClass kTypes>
absl::Status InferPredicate(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, context.input_count() - 1, kTypes));
  return SetBroadcastOutput(context, kBool);
}

absl::Status InferGelu(Context& context) {
  const std::string& form = context.node().String("approximate");
  if (form != "none" && form != "tanh") {
    return Invalid("approximate must be \"none\" or \"tanh\", not \"", form, "\"");
  }
  return InferArithmetic<Context::kFloats>(context);
}

absl::Status InferPow(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kNumbers));
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kNumbers));
  return SetBroadcastOutput(context, context.dtype(0));
}

absl::Status InferWhere(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kBools));
  BRAID_RETURN_IF_ERROR(context.RequireSameType(1, 2, Context::kAnyType));
  return SetBroadcastOutput(context, context.dtype(1));
}

absl::Status InferClip(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kNumbers));
  BRAID_RETURN_IF_ERROR(context.RequireOneElement(1));
  BRAID_RETURN_IF_ERROR(context.RequireOneElement(2));
  context.SetOutput(0, context.dtype(0), context.shape(0));
  return absl::OkStatus();
}

// SwiGLU and GeGLU, whose operands do not broadcast.
absl::Status InferGatedUnit(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kFloats));
  if (context.node().Has("approximate")) {
    BRAID_RETURN_IF_ERROR(context.RequireChoice("approximate", {"none", "tanh"}));
  }
  const MaybeDims& gate = context.shape(0);
  if (gate) BRAID_RETURN_IF_ERROR(context.RequireShape(1, *gate));
  context.SetOutput(0, context.dtype(0), gate ? gate : context.shape(1));
  return absl::OkStatus();
}

absl::Status InferBitShift(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireChoice("direction", {"LEFT", "RIGHT"}));
  return InferArithmetic<Context::kIntegers>(context);
}

absl::Status InferPRelu(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kNumbers));
  const MaybeDims& shape = context.shape(0);
  if (shape) BRAID_RETURN_IF_ERROR(context.RequireBroadcast(1, *shape));
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status SetCastOutput(Context& context, DType to) {
  if (to == kFloat8E8M0) {
    BRAID_RETURN_IF_ERROR(context.RequireChoice("round_mode", {"up", "down", "nearest"}));
  }
  MaybeDims elements = context.input(0).elements;
  if (to == kBool && elements && !ToNumbers(*elements)) elements.reset();
  if (to == kInt32 && elements) {
    for (Dim& element : *elements) {
      if (element.is_number()) element = static_cast<int32_t>(element.number());
    }
  }
  context.SetOutput(0, to, context.shape(0), std::move(elements));
  return absl::OkStatus();
}

absl::Status InferCast(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const DType to, context.Type("to"));
  return SetCastOutput(context, to);
}

absl::Status InferCastLike(Context& context) { return SetCastOutput(context, context.dtype(1)); }

absl::Status InferDropout(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(2, Context::kBools));
  BRAID_RETURN_IF_ERROR(context.RequireOneElement(2));
  const bool may_train = context.has_input(2) && context.input(2).elements != Dims{0};
  if (may_train || context.input_count() > 3) BRAID_RETURN_IF_ERROR(SettleKey(context, 3));
  if (context.has_input(2) && context.input(2).elements == Dims{1}) {
    BRAID_RETURN_IF_ERROR(context.RequireOneElement(1));
    BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kFloats));
    if (context.has_input(1) && context.input(1).constant.has_value()) {
      const double ratio = FirstReal(context.input(1).constant);
      if (!(ratio >= 0 && ratio < 1)) {
        return Invalid("the ratio is ", ratio, ", but must be at least 0 and below 1");
      }
    }
  }
  context.SetOutput(0, context.dtype(0), context.shape(0));
  context.SetOutput(1, kBool, context.shape(0));
  return absl::OkStatus();
}

double TranscendentalFlops(const Graph& /*graph*/, const Node& /*node*/) { return 24; }

}  // namespace

std::vector<Schema> ElementwiseSchemas() {
  constexpr auto kOnFloats = InferArithmetic<Context::kFloats>;
  constexpr auto kOnNumbers = InferArithmetic<Context::kNumbers>;
  constexpr auto kOnBools = InferArithmetic<Context::kBools>;
  constexpr auto kOnIntegers = InferArithmetic<Context::kIntegers>;
  std::vector<Schema> schemas = {
      {.op = "Elu",
       .attributes = {{"alpha", 1.0F}},
       .infer = kOnFloats,
       .flops_per_element = TranscendentalFlops},
      {.op = "Mod",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {AttributeSpec::Switch("fmod", false)},
       .infer = kOnNumbers},
      {.op = "BitShift",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {{"direction", "", AttributeSpec::kRequired}},
       .infer = InferBitShift},
      {.op = "Mean",
       .kind = Schema::kComposite,
       .max_inputs = Schema::kAnyNumber,
       .infer = kOnFloats},
      {.op = "LeakyRelu", .attributes = {{"alpha", 0.01F}}, .infer = kOnFloats},
      {.op = "Gelu",
       .attributes = {{"approximate", "none"}},
       .infer = InferGelu,
       .flops_per_element = TranscendentalFlops},
      {.op = "Cast",
       .attributes = {{"to", 0, AttributeSpec::kRequired},
                      {"saturate", 1},
                      {"round_mode", "up"},
                      {"implicit", 0, AttributeSpec::kOptional}},  // See passes/widen_halves.h.
       .infer = InferCast},
      {.op = "Where", .min_inputs = 3, .max_inputs = 3, .infer = InferWhere},
      {.op = "Clip", .kind = Schema::kComposite, .max_inputs = 3, .infer = InferClip},
      {.op = "Dropout",
       .kind = Schema::kComposite,
       .max_inputs = 4,
       .max_outputs = 2,
       .attributes = {{"seed", 0, AttributeSpec::kOptional},
                      {"key", 0, AttributeSpec::kOptional},
                      {"counted", 0, AttributeSpec::kOptional}},
       .shape_inputs = {1, 2},
       .infer = InferDropout},
      {.op = "Sum",
       .kind = Schema::kComposite,
       .max_inputs = Schema::kAnyNumber,
       .infer = kOnNumbers},
      {.op = "Min", .max_inputs = Schema::kAnyNumber, .infer = kOnNumbers},
      {.op = "Max", .max_inputs = Schema::kAnyNumber, .infer = kOnNumbers},
  };
  const auto add = [&](std::initializer_list<std::string_view> ops, int inputs,
                       decltype(Schema::infer) infer,
                       decltype(Schema::flops_per_element) flops = nullptr) {
    for (std::string_view op : ops) {
      schemas.push_back({.op = op,
                         .min_inputs = inputs,
                         .max_inputs = inputs,
                         .infer = infer,
                         .flops_per_element = flops});
    }
  };
  add({"Abs", "Neg", "Relu"}, 1, kOnNumbers);
  add({"Sqrt", "Reciprocal", "Floor", "Ceil", "Round", "Softsign"}, 1, kOnFloats);
  add({"Sigmoid", "Tanh", "Erf", "Exp", "Log", "Sin", "Cos"}, 1, kOnFloats, TranscendentalFlops);
  add({"Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Softplus"}, 1,
      kOnFloats, TranscendentalFlops);
  add({"BitwiseAnd", "BitwiseOr", "BitwiseXor"}, 2, kOnIntegers);
  add({"Not"}, 1, kOnBools);
  add({"IsNaN"}, 1, InferPredicate<Context::kFloats>);
  add({"Add", "Sub", "Mul", "Div"}, 2, kOnNumbers);
  add({"Pow"}, 2, InferPow, TranscendentalFlops);
  add({"And", "Or", "Xor"}, 2, kOnBools);
  add({"Equal"}, 2, InferPredicate<Context::kAnyType>);
  add({"Less", "Greater", "LessOrEqual", "GreaterOrEqual"}, 2, InferPredicate<Context::kNumbers>);

  const auto composite = [&](std::string_view op, int inputs, decltype(Schema::infer) infer,
                             std::vector<AttributeSpec> attributes = {}) {
    schemas.push_back({.op = op,
                       .kind = Schema::kComposite,
                       .min_inputs = inputs,
                       .max_inputs = inputs,
                       .attributes = std::move(attributes),
                       .infer = infer});
  };
  composite("BitwiseNot", 1, kOnIntegers);
  composite("CastLike", 2, InferCastLike, {{"saturate", 1}, {"round_mode", "up"}});
  composite("Celu", 1, kOnFloats, {{"alpha", 1.0F}});
  composite("Expm1", 1, kOnFloats);
  composite("GeGLU", 2, InferGatedUnit, {{"approximate", "none"}});
  composite("HardSigmoid", 1, kOnFloats, {{"alpha", 0.2F}, {"beta", 0.5F}});
  composite("HardSwish", 1, kOnFloats);
  composite("IsInf", 1, InferPredicate<Context::kFloats>,
            {AttributeSpec::Switch("detect_negative", true),
             AttributeSpec::Switch("detect_positive", true)});
  composite("Log1p", 1, kOnFloats);
  composite("Mish", 1, kOnFloats);
  composite("PRelu", 2, InferPRelu);
  composite("Selu", 1, kOnFloats, {{"alpha", 1.67326319F}, {"gamma", 1.05070102F}});
  composite("Shrink", 1, kOnNumbers, {{"bias", 0.0F}, {"lambd", 0.5F}});
  composite("Sign", 1, kOnNumbers);
  composite("SwiGLU", 2, InferGatedUnit, {{"alpha", 1.0F}});
  composite("Swish", 1, kOnFloats, {{"alpha", 1.0F}});
  composite("ThresholdedRelu", 1, kOnFloats, {{"alpha", 1.0F}});

  for (Schema& schema : schemas) {
    if (schema.kind != Schema::kKernel) continue;
    schema.traits = Schema::kElementwise;
    schema.sharding = shard::Elementwise;
  }
  AddTraits(schemas, Schema::kCommutative,
            {"Add", "Mul", "Min", "Max", "And", "Or", "Xor", "Equal"});
  AddTraits(schemas, Schema::kEpilogue, {"Relu", "Gelu", "Tanh", "Sigmoid"});
  AddTraits(schemas, Schema::kSelects, {"Relu", "Neg", "Abs", "Max", "Min", "Where"});
  AddTraits(schemas, Schema::kJumps,
            {"Cast", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Floor", "Ceil",
             "Round", "Mod"});
  AddTraits(schemas, Schema::kSafeIn16Bits,
            {"Add", "Sub", "Max", "Min", "Neg", "Abs", "Relu", "LeakyRelu", "Elu", "Gelu",
             "Sigmoid", "Tanh"});
  AddTraits(schemas, Schema::kNormalizes, {"Sigmoid", "Tanh", "Sin", "Cos"});
  AddTraits(schemas, Schema::kKeepsRange, {"Mul", "Where"});
  AddTraits(schemas, Schema::kMagnifies, {"Exp"});
  AddTraits(schemas, Schema::kKeepsTypes, {"CastLike"});
  return schemas;
}

}  // namespace braid::engine
