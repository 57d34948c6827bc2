// CountGrams: how often each row of input 0 holds each n-gram of a pool. All are row-major.

#ifndef BRAID_KERNELS_GENERIC_BODIES_GRAMS_H_
#define BRAID_KERNELS_GENERIC_BODIES_GRAMS_H_

#include "engine/core/gram_hash.h"
#include "kernels/generic/bodies/io.h"
#include "kernels/generic/bodies/searching.h"

namespace braid::generic {

// Inputs 1 to 3.
struct GramTables {
  const int64_t* tokens;
  // The length, first token and column of each n-gram, sorted by bucket, length and tokens.
  const int64_t* grams;
  const int64_t* starts;  // Where each bucket starts, and where the last ends.
};

struct GramPool {
  // Calls `found(column)` for each of the pool's n-grams that starts at token `first` of a row.
  template <class Token, class Found>
  BRAID_HOST_DEVICE void FindFrom(const GramTables& tables, int64_t first, const Token& token,
                                  const Found& found) const {
    const int64_t following = tokens - 1 - first;
    for (int64_t length = shortest; length <= longest && length - 1 <= following; ++length) {
      const int64_t most = length == 1 ? 0 : skips;
      for (int64_t step = 1; step - 1 <= most && step * (length - 1) <= following; ++step) {
        const auto own = [&](int64_t i) { return token(first + i * step); };
        const int64_t* const bucket = tables.starts + engine::BucketOfGram(length, own, buckets);
        if (bucket[0] == bucket[1]) continue;
        const int64_t gram = Bisect(bucket[0], bucket[1] - 1, [&](int64_t other) {
          return Compare(tables, other, length, own) < 0;
        });
        if (Compare(tables, gram, length, own) == 0) found(tables.grams[3 * gram + 2]);
      }
    }
  }

  // Negative if the pool's n-gram sorts before the row's, and 0 if they are equal.
  template <class Token>
  BRAID_HOST_DEVICE static int Compare(const GramTables& tables, int64_t gram, int64_t length,
                                       const Token& token) {
    const int64_t* const entry = tables.grams + 3 * gram;
    if (entry[0] != length) return entry[0] < length ? -1 : 1;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t listed = tables.tokens[entry[1] + i];
      if (listed != token(i)) return listed < token(i) ? -1 : 1;
    }
    return 0;
  }

  int64_t tokens = 0;  // In a row.
  int64_t width = 0;
  int64_t buckets = 1;
  int64_t shortest = 1;
  int64_t longest = 1;
  int64_t skips = 0;
};

// Scratch has the counts as integers, whose sums do not depend on the order of the threads.
struct TallyGrams {
  using Usual = FixedTypes<0, 1, 2, 3>;
  enum Pass : int {
    kClear,  // An item is a count.
    kCount,  // An item is the token at which n-grams start.
    kWrite,  // An item is a count.
  };

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    int64_t* const counts = static_cast<int64_t*>(io.scratch());
    const int64_t item = at.of[0];
    if (pass == kClear) counts[item] = 0;
    if (pass == kWrite) io.SetReal(kResult, item, static_cast<double>(counts[item]));
    if (pass != kCount) return;
    const int64_t row = item / pool.tokens;
    pool.FindFrom(
        {io.Int64s(1), io.Int64s(2), io.Int64s(3)}, item % pool.tokens,
        [&](int64_t i) { return io.Integer(0, row * pool.tokens + i); },
        [&](int64_t column) { Increment(counts + row * pool.width + column); });
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): the built-in functions write to it.
  BRAID_HOST_DEVICE static void Increment(int64_t* count) {
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<unsigned long long*>(count), 1ULL);
#else
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
#endif
  }

  GramPool pool;
  Pass pass = kClear;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_GRAMS_H_
