#ifndef BRAID_ENGINE_TRAINING_BUCKETS_H_
#define BRAID_ENGINE_TRAINING_BUCKETS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "engine/passes/decompose/term.h"

namespace braid::engine {

// A rank's share of a sum.
struct Summand {
  Term term;
  Shape shape;
};

struct Sums {
  std::vector<Term> terms;
  Term are_finite;  // A bool, for all their elements together.
};

// Sums values over the ranks, about `bucket_bytes` at a time; with 0, it picks a size. They come in
// the order in which `graph` computes them, and there is at least one.
Sums SumInBuckets(const Graph& graph, std::span<const Summand> summands, int64_t bucket_bytes);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_BUCKETS_H_
