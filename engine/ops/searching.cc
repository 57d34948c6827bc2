// Operators that look for elements, so that data settles the size of most results, and the internal
// kernels that they are spelled in.

#include <algorithm>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

using Context = InferContext;

// How many of `candidates` are found.
Dim SomeOf(Context& context, const Dim& candidates) {
  return candidates == 0 ? Dim(0) : context.Fresh();
}

Dim ElementsOf(Context& context, int index) {
  return context.shape(index) ? Product(*context.shape(index)) : context.Fresh();
}

absl::Status InferNonZero(Context& context) {
  const MaybeDims& x = context.shape(0);
  const Dim rank = x ? Dim(std::ssize(*x)) : context.Fresh();
  context.SetOutput(0, kInt64, Dims{rank, SomeOf(context, ElementsOf(context, 0))});
  return absl::OkStatus();
}

// The extent of input 0 along the attribute "axis", or without one the number of its elements.
absl::StatusOr<Dim> CountSlices(Context& context) {
  if (!context.node().Has("axis") || !context.shape(0)) return ElementsOf(context, 0);
  BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(context.shape(0)->size()));
  return (*context.shape(0))[axis];
}

// Makes output 0 `count` of the slices that CountSlices has counted.
absl::Status SetSlices(Context& context, const Dim& count) {
  if (!context.node().Has("axis")) return SetResult(context, Dims{count});
  MaybeDims shape = context.shape(0);
  if (shape) (*shape)[context.node().Int("axis")] = count;
  return SetResult(context, shape);
}

absl::Status InferCompress(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kBools));
  BRAID_ASSIGN_OR_RETURN(const Dims condition, context.Ranked(1, 1));
  BRAID_RETURN_IF_ERROR(CountSlices(context).status());
  return SetSlices(context, SomeOf(context, condition[0]));
}

absl::Status InferUnique(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const Dim slices, CountSlices(context));
  const Dim count = SomeOf(context, slices);
  context.SetOutput(1, kInt64, Dims{count});
  context.SetOutput(2, kInt64, Dims{slices});
  context.SetOutput(3, kInt64, Dims{count});
  return SetSlices(context, count);
}

// The shape of the scores, once the boxes agree with it.
absl::StatusOr<Dims> ScoresShape(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kFloats));
  BRAID_ASSIGN_OR_RETURN(Dims scores, context.Ranked(1, 3));
  BRAID_RETURN_IF_ERROR(context.RequireShape(0, {scores[0], scores[2], 4}));
  return scores;
}

absl::Status InferNonMaxSuppression(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const Dims scores, ScoresShape(context));
  for (int index : {2, 3, 4}) {
    BRAID_RETURN_IF_ERROR(
        context.RequireType(index, index == 2 ? Context::kIndices : Context::kFloats));
    BRAID_RETURN_IF_ERROR(context.RequireOneElement(index));
  }
  context.SetOutput(0, kInt64, Dims{SomeOf(context, Product(scores)), 3});
  return absl::OkStatus();
}

// Checks that ngram_counts cuts the pool into whole n-grams, and counts them.
absl::StatusOr<int64_t> CountPool(const Node& node) {
  const std::vector<int64_t>& starts = node.Ints("ngram_counts");
  int64_t end = std::ssize(node.Ints("pool_int64s"));
  int64_t grams = 0;
  for (int64_t length = std::ssize(starts); length > 0; --length) {
    const int64_t start = starts[length - 1];
    if (start < 0 || start > end || (end - start) % length != 0) {
      return Invalid("ngram_counts does not cut the pool into whole ", length, "-grams");
    }
    grams += (end - start) / length;
    end = start;
  }
  return grams;
}

// Input 0, with `width` in place of its last extent.
absl::Status SetCounts(Context& context, int64_t width) {
  MaybeDims shape = context.shape(0);
  if (shape && shape->size() != 1 && shape->size() != 2) {
    return Invalid("input 0 must have rank 1 or 2, but has shape ", context.ShapeText(0));
  }
  if (shape) shape->back() = width;
  context.SetOutput(0, kFloat32, shape);
  return absl::OkStatus();
}

absl::Status InferTfIdf(Context& context) {
  const Node& node = context.node();
  if (node.Has("pool_strings")) return Unsupported("strings are not supported yet");
  if (!node.Has("pool_int64s")) return Invalid("attribute \"pool_int64s\" is required");
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireChoice("mode", {"TF", "IDF", "TFIDF"}));
  BRAID_ASSIGN_OR_RETURN(const int64_t longest, context.Count("max_gram_length"));
  BRAID_RETURN_IF_ERROR(IntBetween(context, "min_gram_length", 1, longest).status());
  BRAID_RETURN_IF_ERROR(IntBetween(context, "max_skip_count", 0, kMaxTensorBytes).status());
  BRAID_ASSIGN_OR_RETURN(const int64_t grams, CountPool(node));
  const std::vector<int64_t>& columns = node.Ints("ngram_indexes");
  if (grams == 0 || grams != std::ssize(columns)) {
    return Invalid("the pool has ", grams, " n-grams, and ngram_indexes has ", columns.size(),
                   ": they must be equal and positive");
  }
  const auto [least, most] = std::ranges::minmax(columns);
  if (least < 0 || most >= kMaxTensorBytes) return Invalid("ngram_indexes is out of range");
  if (node.Has("weights")) {
    const auto weights = std::ssize(std::get<std::vector<float>>(node.attributes.at("weights")));
    if (weights <= most)
      return Invalid("there are ", weights, " weights for ", most + 1, " columns");
  }
  return SetCounts(context, most + 1);
}

absl::Status InferTruePositions(Context& context) {
  context.SetOutput(0, kInt64, Dims{ElementsOf(context, 0) + 1});
  return absl::OkStatus();
}

absl::Status InferUnravelPositions(Context& context) {
  context.SetOutput(0, kInt64, Dims{ElementsOf(context, 1), ElementsOf(context, 0)});
  return absl::OkStatus();
}

absl::Status InferGroupSlices(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const Dim slices, CountSlices(context));
  context.SetOutput(0, kInt64, Dims{3, slices});
  return absl::OkStatus();
}

absl::Status InferKeptBoxes(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const Dims scores, ScoresShape(context));
  context.SetOutput(0, kInt64, Dims{Product(scores) + 1});
  return absl::OkStatus();
}

absl::Status InferCountGrams(Context& context) {
  return SetCounts(context, context.node().Int("width"));
}

}  // namespace

std::vector<Schema> SearchingSchemas() {
  constexpr auto kOptional = AttributeSpec::kOptional;
  constexpr auto kRequired = AttributeSpec::kRequired;
  const AttributeSpec axis = {"axis", 0, kOptional};
  const AttributeSpec centered = AttributeSpec::Switch("center_point_box", false);
  const AttributeSpec shortest = {"min_gram_length", 0, kRequired};
  const AttributeSpec longest = {"max_gram_length", 0, kRequired};
  const AttributeSpec skips = {"max_skip_count", 0, kRequired};
  return {
      {.op = "NonZero", .kind = Schema::kComposite, .infer = InferNonZero},
      {.op = "Compress",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {axis},
       .infer = InferCompress},
      {.op = "Unique",
       .kind = Schema::kComposite,
       .max_outputs = 4,
       .attributes = {axis, AttributeSpec::Switch("sorted", true)},
       .infer = InferUnique},
      {.op = "NonMaxSuppression",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 5,
       .attributes = {centered},
       .infer = InferNonMaxSuppression},
      {.op = "TfIdfVectorizer",
       .kind = Schema::kComposite,
       .attributes = {shortest,
                      longest,
                      skips,
                      {"mode", "", kRequired},
                      {"ngram_counts", std::vector<int64_t>(), kRequired},
                      {"ngram_indexes", std::vector<int64_t>(), kRequired},
                      {"pool_int64s", std::vector<int64_t>(), kOptional},
                      {"pool_strings", "", kOptional},
                      {"weights", std::vector<float>(), kOptional}},
       .infer = InferTfIdf},
      // kernels/generic/bodies/searching.h says what these give.
      {.op = "TruePositions", .kind = Schema::kFused, .infer = InferTruePositions},
      {.op = "UnravelPositions",
       .kind = Schema::kFused,
       .min_inputs = 2,
       .max_inputs = 2,
       .infer = InferUnravelPositions},
      {.op = "GroupSlices",
       .kind = Schema::kFused,
       .attributes = {axis},
       .infer = InferGroupSlices},
      {.op = "KeptBoxes",
       .kind = Schema::kFused,
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {centered},
       .infer = InferKeptBoxes},
      {.op = "CountGrams",
       .kind = Schema::kFused,
       .min_inputs = 4,
       .max_inputs = 4,
       .attributes = {shortest, longest, skips, {"width", 0, kRequired}},
       .infer = InferCountGrams},
  };
}

}  // namespace braid::engine
