// Operators between small codes and the words that hold them.

#include "engine/ops/packing.h"

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

using Context = InferContext;

absl::Status CheckCodeGroups(const Context& context) {
  const Node& node = context.node();
  if (node.Has("bits") == node.Has("radix") || node.Has("radix") != node.Has("group_size")) {
    return Invalid("needs either bits, or both radix and group_size");
  }
  if (node.Has("bits")) return IntBetween(context, "bits", 1, 8).status();
  BRAID_ASSIGN_OR_RETURN(const int64_t radix, IntBetween(context, "radix", 2, 256));
  int64_t most_digits = 0;
  for (int64_t room = std::numeric_limits<int64_t>::max(); room >= radix; room /= radix) {
    ++most_digits;
  }
  return IntBetween(context, "group_size", 1, most_digits).status();
}

absl::Status RequireWords(DType dtype) {
  if (dtype == kUInt8 || dtype == kUInt32) return absl::OkStatus();
  return Invalid("packed words must be uint8 or uint32, not ", DTypeName(dtype));
}

Dim WordsFor(const Dim& codes, const CodeGroups& groups, DType word) {
  const Dim fields = Dim::FloorDiv(codes + (groups.group_size - 1), groups.group_size);
  return Dim::FloorDiv(fields * groups.width + (DTypeBits(word) - 1), DTypeBits(word));
}

absl::Status InferPack(Context& context) {
  BRAID_RETURN_IF_ERROR(CheckCodeGroups(context));
  if (context.dtype(0) != kUInt8) return Invalid("the codes must be uint8");
  BRAID_ASSIGN_OR_RETURN(const DType word, context.Type("output_type"));
  BRAID_RETURN_IF_ERROR(RequireWords(word));
  MaybeDims shape = context.shape(0);
  if (shape) {
    BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(shape->size()));
    (*shape)[axis] = WordsFor((*shape)[axis], CodeGroups(context.node()), word);
  }
  context.SetOutput(0, word, shape);
  return absl::OkStatus();
}

absl::Status InferUnpack(Context& context) {
  BRAID_RETURN_IF_ERROR(CheckCodeGroups(context));
  BRAID_RETURN_IF_ERROR(RequireWords(context.dtype(0)));
  BRAID_ASSIGN_OR_RETURN(const Dim count, context.ReadCount(1, 0));
  BRAID_RETURN_IF_ERROR(CheckedProduct({count}).status());
  MaybeDims shape = context.shape(0);
  if (shape) {
    BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(shape->size()));
    const Dim words = WordsFor(count, CodeGroups(context.node()), context.dtype(0));
    if (SurelyLess(words, (*shape)[axis]) || SurelyLess((*shape)[axis], words)) {
      return Invalid(count.ToString(), " codes take ", words.ToString(), " words, but axis ", axis,
                     " of ", context.ShapeText(0), " differs");
    }
    (*shape)[axis] = count;
  }
  context.SetOutput(0, kUInt8, shape);
  return absl::OkStatus();
}

absl::Status InferDequantizePacked(Context& context) {
  static constexpr std::string_view kWithCodebooks[] = {"gguf:iq1_m",  "gguf:iq1_s",   "gguf:iq2_s",
                                                        "gguf:iq2_xs", "gguf:iq2_xxs", "gguf:iq3_s",
                                                        "gguf:iq3_xxs"};
  const std::string& name = context.node().String("format");
  if (std::ranges::count(kWithCodebooks, name) > 0) {
    return Unsupported("format \"", name,
                       "\" is not supported yet: Braid lacks the codebooks of IQ1, IQ2 and IQ3");
  }
  const GgufFormat* format = FindGgufFormat(name);
  if (format == nullptr) return Invalid("\"", name, "\" is not a format");
  if (context.dtype(0) != kUInt8) return Invalid("the input must be uint8");
  BRAID_ASSIGN_OR_RETURN(const DType dtype, context.Type("output_dtype"));
  if (!IsFloat(dtype)) return Invalid("output_dtype must be a float of 16 bits or more");
  const Shape shape = ToShape(context.node().Ints("shape"));
  BRAID_RETURN_IF_ERROR(CheckedBytes(dtype, shape).status());
  if (shape.empty() || shape.back() % format->elements != 0) {
    return Invalid("shape ", ShapeToString(shape), " must end in a multiple of ", format->elements);
  }
  BRAID_RETURN_IF_ERROR(
      context.RequireShape(0, {ElementCount(shape) / format->elements * format->bytes}));
  context.SetOutput(0, dtype, ToDims(shape));
  return absl::OkStatus();
}

}  // namespace

std::vector<Schema> PackingSchemas() {
  constexpr auto kOptional = AttributeSpec::kOptional;
  constexpr auto kRequired = AttributeSpec::kRequired;
  const std::vector<AttributeSpec> unpack = {
      {"axis", -1}, {"bits", 0, kOptional}, {"group_size", 0, kOptional}, {"radix", 0, kOptional}};
  std::vector<AttributeSpec> pack = unpack;
  pack.push_back({"output_type", int64_t{kUInt8}});
  return {
      {.op = "Pack", .kind = Schema::kComposite, .attributes = pack, .infer = InferPack},
      {.op = "Unpack",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = unpack,
       .shape_inputs = {1},
       .infer = InferUnpack},
      {.op = "DequantizePacked",
       .kind = Schema::kComposite,
       .attributes = {{"format", "", kRequired},
                      {"output_dtype", int64_t{kFloat32}},
                      {"shape", std::vector<int64_t>(), kRequired}},
       .infer = InferDequantizePacked},
  };
}

}  // namespace braid::engine
