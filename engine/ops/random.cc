#include "engine/ops/random.h"

#include <bit>

#include "engine/ops/families.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

using Context = InferContext;

uint64_t KeyOf(const Node& node) {
  if (node.op == "Dropout") {
    uint64_t hash = node.Has("seed") ? node.Int("seed") : 0;
    for (char letter : node.name)
      hash = (hash * 0x9e3779b97f4a7c15 ^ static_cast<uint8_t>(letter)) + (hash >> 32);
    return hash;
  }
  if (node.Has("seed")) return std::bit_cast<uint32_t>(node.Float("seed"));
  uint64_t hash = node.outputs[0];
  for (char letter : node.name) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001b3;
  return hash;
}

absl::Status InferDraws(Context& context) {
  const Node& node = context.node();
  const bool like = context.has_input(0);
  BRAID_ASSIGN_OR_RETURN(const DType dtype,
                         TypeNamedBy(context, "dtype", like ? context.dtype(0) : kFloat32));
  if (node.op == "Bernoulli") {
    BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  } else if (!IsFloat(dtype)) {
    return Invalid("the result must have a floating-point type, not ", DTypeName(dtype));
  }
  const bool reads = node.op != "RandomNormal" && node.op != "RandomUniform";
  BRAID_RETURN_IF_ERROR(SettleKey(context, reads ? 1 : 0));
  context.SetOutput(0, dtype, like ? context.shape(0) : ToDims(node.Ints("shape")));
  return absl::OkStatus();
}

absl::Status InferMultinomial(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  BRAID_ASSIGN_OR_RETURN(const DType dtype, TypeNamedBy(context, "dtype", kInt32));
  if (!IsIndex(dtype)) return Invalid("the result must be int32 or int64, not ", DTypeName(dtype));
  BRAID_ASSIGN_OR_RETURN(const Dims logits, context.Ranked(0, 2));
  if (logits[1] == 0) return Invalid(context.ShapeText(0), " has no class to draw");
  BRAID_RETURN_IF_ERROR(SettleKey(context, 1));
  context.SetOutput(0, dtype, Dims{logits[0], context.node().Int("sample_size")});
  return absl::OkStatus();
}

Schema Drawing(std::string_view op, int inputs, std::vector<AttributeSpec> attributes) {
  constexpr auto kOptional = AttributeSpec::kOptional;
  attributes.insert(attributes.end(), {{"dtype", 0, kOptional},
                                       {"seed", 0.0F, kOptional},
                                       {"key", 0, kOptional},
                                       {"counted", 0, kOptional}});
  if (inputs == 0)
    attributes.push_back({"shape", std::vector<int64_t>(), AttributeSpec::kRequired});
  return {.op = op,
          .min_inputs = inputs,
          .max_inputs = 2,
          .attributes = std::move(attributes),
          .infer = op == "Multinomial" ? InferMultinomial : InferDraws,
          .traits = op.ends_with("Like") ? uint32_t{Schema::kKeepsTypes} : 0};
}

}  // namespace

absl::Status SettleKey(InferContext& context, int inputs) {
  const Node& node = context.node();
  if (context.input_count() > inputs && !node.Has("counted")) {
    return Invalid("has ", context.input_count(), " inputs, but takes at most ", inputs);
  }
  // It is kept, since rewrites renumber the values.
  if (!node.Has("key")) context.Settle("key", static_cast<int64_t>(KeyOf(node)));
  return absl::OkStatus();
}

std::vector<Schema> RandomSchemas() {
  const std::vector<AttributeSpec> normal = {{"mean", 0.0F}, {"scale", 1.0F}};
  const std::vector<AttributeSpec> uniform = {{"low", 0.0F}, {"high", 1.0F}};
  return {Drawing("RandomNormal", 0, normal),   Drawing("RandomNormalLike", 1, normal),
          Drawing("RandomUniform", 0, uniform), Drawing("RandomUniformLike", 1, uniform),
          Drawing("Bernoulli", 1, {}),          Drawing("Multinomial", 1, {{"sample_size", 1}})};
}

}  // namespace braid::engine
