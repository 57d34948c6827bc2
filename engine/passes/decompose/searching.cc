// Where data settles a size, a kernel gives a padded result and a count, and a Slice by the count
// ends the segment. Segments are cut when a session is created, so nothing here waits for a shape.

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <vector>

#include "engine/core/gram_hash.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/moves.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

Term Typed(const Term& term, DType dtype) { return {term.decomposer(), term.id(), dtype}; }

// The start of a list whose last element says how much of it counts.
Term Trimmed(const Term& list) {
  const Term padded = Typed(list, kInt64);
  return padded.Slice(0, 0, padded.Slice(0, -1, kToTheEnd));
}

// The row-major positions of the elements that are true.
Term TruePositions(const Term& mask) { return Trimmed(mask.Op("TruePositions")); }

// The index that each row-major position has in `x`, as [rank, positions].
Term Unravel(const Term& positions, const Term& x) {
  return positions.Op("UnravelPositions", {x.Extents()});
}

// Slices of input 0 along the attribute "axis", or without one its elements.
Term TakeSlices(Decomposer& out, const Term& positions) {
  const Term x(out, 0);
  if (!out.node().Has("axis")) return x.Reshape({-1}).Gather(positions);
  return x.Gather(positions, out.node().Int("axis"));
}

absl::Status DecomposeNonZero(Decomposer& out) {
  const Term x(out, 0);
  const Term positions = TruePositions(x.As(kBool));
  return Return(out.rank(0) == 1 ? positions.Unsqueeze({0}) : Unravel(positions, x));
}

absl::Status DecomposeCompress(Decomposer& out) {
  return Return(TakeSlices(out, TruePositions({out, 1})));
}

absl::Status DecomposeUnique(Decomposer& out) {
  Attributes attributes = out.node().attributes;
  attributes.erase("sorted");
  const Term groups = Typed(Term(out, 0).Op("GroupSlices", {}, attributes), kInt64);
  const Term order = groups.At(0, 0);
  const Term leaders = groups.At(0, 1);
  const Term firsts =
      out.node().Int("sorted") != 0
          ? order.Gather(TruePositions(leaders.Gather(order).Test("Equal", {order})))
          : TruePositions(leaders.Test("Equal", {Iota(leaders.Extent(0))}));
  Return(firsts, 1);
  Return(leaders.Op("ScatterElements", {firsts, Iota(firsts.Extent(0))}).Gather(leaders), 2);
  Return(groups.At(0, 2).Gather(firsts), 3);
  return Return(TakeSlices(out, firsts));
}

absl::Status DecomposeNonMaxSuppression(Decomposer& out) {
  const Node& node = out.node();
  const auto limit = [&](int index) {
    const Term given = node.HasInput(index) ? Term(out, index).As(kFloat64)
                                            : Term(out, out.Scalar(0, kFloat64), kFloat64);
    return given.Reshape({1});
  };
  std::vector<Term> limits = {limit(2), limit(3)};
  if (node.HasInput(4)) limits.push_back(limit(4));
  const Term scores(out, 1);
  const Term kept = Term(out, 0).Op("KeptBoxes", {scores, Concat(limits, 0)}, node.attributes);
  return Return(Unravel(Trimmed(kept), scores).Transpose({1, 0}));
}

struct Gram {
  std::span<const int64_t> tokens;
  int64_t column = 0;
};

// By length, and then by tokens.
absl::StatusOr<std::vector<Gram>> SortedGrams(const Node& node) {
  const std::span<const int64_t> pool = node.Ints("pool_int64s");
  const std::vector<int64_t>& starts = node.Ints("ngram_counts");
  const std::vector<int64_t>& columns = node.Ints("ngram_indexes");
  std::vector<Gram> grams;
  for (size_t length = 1; length <= starts.size(); ++length) {
    const size_t end = length < starts.size() ? starts[length] : pool.size();
    const auto shorter = std::ssize(grams);
    for (size_t start = starts[length - 1]; start < end; start += length) {
      grams.push_back({pool.subspan(start, length), columns[grams.size()]});
    }
    const std::span<Gram> added = std::span(grams).subspan(shorter);
    std::ranges::sort(added, std::ranges::lexicographical_compare, &Gram::tokens);
    const auto twin = std::ranges::adjacent_find(added, std::ranges::equal, &Gram::tokens);
    if (twin != added.end()) {
      return Invalid("the pool holds the n-gram ", ShapeToString(twin->tokens), " twice");
    }
  }
  return grams;
}

absl::Status DecomposeTfIdf(Decomposer& out) {
  const Node& node = out.node();
  BRAID_ASSIGN_OR_RETURN(std::vector<Gram> grams, SortedGrams(node));
  const int64_t longest = std::min(node.Int("max_gram_length"), std::ssize(grams.back().tokens));
  // Most buckets are empty, so most n-grams that the pool lacks take no comparison.
  const auto buckets =
      static_cast<int64_t>(std::bit_ceil(std::min<size_t>(8 * grams.size(), 1 << 20)));
  const auto bucket_of = [&](const Gram& gram) -> int64_t {
    return BucketOfGram(
        std::ssize(gram.tokens), [&](int64_t i) { return gram.tokens[i]; }, buckets);
  };
  std::ranges::stable_sort(grams, {}, bucket_of);
  BRAID_ASSIGN_OR_RETURN(const ValueId starts, IndexTable(out, {buckets + 1}, [&](int64_t bucket) {
                           return std::ranges::lower_bound(grams, bucket, {}, bucket_of) -
                                  grams.begin();
                         }));
  const std::vector<int64_t>& pool = node.Ints("pool_int64s");
  BRAID_ASSIGN_OR_RETURN(const ValueId table,
                         IndexTable(out, {std::ssize(grams), 3}, [&](int64_t i) {
                           const Gram& gram = grams[i / 3];
                           const int64_t row[] = {std::ssize(gram.tokens),
                                                  gram.tokens.data() - pool.data(), gram.column};
                           return row[i % 3];
                         }));
  const int64_t width = std::ranges::max(node.Ints("ngram_indexes")) + 1;
  const ValueId found =
      out.Op("CountGrams", {out.input(0), out.Constant(IntsTensor(pool)), table, starts},
             {{"min_gram_length", node.Int("min_gram_length")},
              {"max_gram_length", longest},
              {"max_skip_count", node.Int("max_skip_count")},
              {"width", width}});
  Term counts(out, found, kFloat32);
  if (node.String("mode") == "IDF") counts = counts.Op("Min", {1});
  if (node.String("mode") == "TF" || !node.Has("weights")) return Return(counts);
  auto weights = std::get<std::vector<float>>(node.attributes.at("weights"));
  weights.resize(width);
  BRAID_ASSIGN_OR_RETURN(const Tensor scales, FromPublic(Tensor::FromValues({width}, weights)));
  return Return(counts * Term(out, out.Constant(scales), kFloat32));
}

}  // namespace

std::vector<Decomposition> SearchingDecompositions() {
  return {
      {"Compress", Decomposition::kTypes, DecomposeCompress},
      {"NonMaxSuppression", Decomposition::kTypes, DecomposeNonMaxSuppression},
      {"NonZero", Decomposition::kTypes, DecomposeNonZero},
      {"TfIdfVectorizer", Decomposition::kTypes, DecomposeTfIdf},
      {"Unique", Decomposition::kTypes, DecomposeUnique},
  };
}

}  // namespace braid::engine
