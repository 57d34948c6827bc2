// A bucket is a Concat of flat parts, so lowering has each kernel write its part in place.

#include "engine/training/buckets.h"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace braid::engine {
namespace {

// The last bucket cannot be hidden, and each one costs a collective's latency.
constexpr int64_t kUsualBuckets = 24;
constexpr int64_t kLeastBytes = int64_t{256} << 10;
constexpr int64_t kMostBytes = int64_t{32} << 20;

int64_t BytesOf(const Summand& summand) {
  return ElementCount(summand.shape) * DTypeSize(summand.term.dtype());
}

// Lists of summands of one type each, in the order in which they are complete.
std::vector<std::vector<size_t>> Divide(std::span<const Summand> summands, int64_t bucket_bytes) {
  if (bucket_bytes == 0) {
    for (const Summand& summand : summands) bucket_bytes += BytesOf(summand);
    bucket_bytes = std::clamp(bucket_bytes / kUsualBuckets, kLeastBytes, kMostBytes);
  }
  struct Open {
    size_t bucket = 0;
    int64_t bytes = 0;
  };
  std::map<DType, Open> open;
  std::vector<std::vector<size_t>> buckets;
  for (size_t i = 0; i < summands.size(); ++i) {
    const auto [entry, is_new] = open.try_emplace(summands[i].term.dtype());
    if (is_new || entry->second.bytes >= bucket_bytes) {
      entry->second = {buckets.size()};
      buckets.emplace_back();
    }
    entry->second.bytes += BytesOf(summands[i]);
    buckets[entry->second.bucket].push_back(i);
  }
  std::ranges::sort(buckets, {}, [](const std::vector<size_t>& bucket) { return bucket.back(); });
  return buckets;
}

Term Reshaped(const Term& term, const Shape& shape) {
  return term.Reshape({Term(term.decomposer(), term.decomposer().Ints(shape), kInt64)});
}

}  // namespace

Sums SumInBuckets(const Graph& graph, std::span<const Summand> summands, int64_t bucket_bytes) {
  // What ends in a Transpose goes into its bucket untransposed, and is transposed afterwards.
  std::unordered_map<ValueId, const Node*> transposes;
  for (const Node& node : graph.nodes) {
    if (node.op == "Transpose") transposes[node.outputs[0]] = &node;
  }
  Decomposer& out = summands[0].term.decomposer();
  Sums sums{std::vector(summands.size(), summands[0].term),
            {out, out.Scalar(0, kFloat32), kFloat32}};
  for (const std::vector<size_t>& bucket : Divide(summands, bucket_bytes)) {
    std::vector<Term> parts;
    for (size_t i : bucket) {
      const auto& [term, shape] = summands[i];
      const auto turned = transposes.find(term.id());
      const ValueId id = turned != transposes.end() ? turned->second->inputs[0] : term.id();
      parts.push_back(Reshaped({out, id, term.dtype()}, {ElementCount(shape)}));
    }
    const Term whole = Concat(parts, 0).Op("AllReduce");
    int64_t begin = 0;
    for (size_t i : bucket) {
      const auto& [term, shape] = summands[i];
      const Term flat = whole.Slice(0, begin, begin + ElementCount(shape));
      begin += ElementCount(shape);
      const auto turned = transposes.find(term.id());
      if (turned == transposes.end()) {
        sums.terms[i] = Reshaped(flat, shape);
        continue;
      }
      const std::vector<int64_t>& perm = turned->second->Ints("perm");
      Shape before(shape.size());
      for (size_t axis = 0; axis < perm.size(); ++axis) before[perm[axis]] = shape[axis];
      sums.terms[i] = Reshaped(flat, before).Transpose(perm);
    }
    // Zero times a sum is NaN unless every element is finite.
    sums.are_finite = sums.are_finite + (whole.ReduceAll("ReduceSum") * 0).As(kFloat32);
  }
  sums.are_finite = sums.are_finite.Test("Equal", {0});
  return sums;
}

}  // namespace braid::engine
