// What goes before and after cuDNN's attention.

#ifndef BRAID_KERNELS_CUDA_BODIES_SDPA_STAGING_H_
#define BRAID_KERNELS_CUDA_BODIES_SDPA_STAGING_H_

#include "kernels/cuda/bodies/generation.h"

namespace braid::cuda {

// For each of cuDNN's sequences. Those that only fill up the batch get one query and one key.
struct SdpaCounts {
  int32_t* queries = nullptr;
  int32_t* keys = nullptr;
  int64_t sequences = 0;
};

struct EqualCountsArgs {
  SdpaCounts counts;
  int64_t sequences = 0;  // Those that are not padding.
  int32_t queries = 0;
  int32_t keys = 0;
};

struct WriteEqualCounts {
  using Args = EqualCountsArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.counts.sequences, [&](int64_t i) {
      args.counts.queries[i] = i < args.sequences ? args.queries : 1;
      args.counts.keys[i] = i < args.sequences ? args.keys : 1;
    });
  }
};

// Each token of a PagedAttention is a sequence with one query.
struct PagedStagingArgs {
  BRAID_HOST_DEVICE int64_t Width() const { return paged.heads * paged.layout.key_size; }
  BRAID_HOST_DEVICE int64_t Position(int64_t token) const {
    return token < paged.tokens ? paged.positions[token] : -1;
  }

  PagedArgs paged;
  Operand staged;  // The queries, or the result.
  SdpaCounts counts;
  int32_t* tables = nullptr;
};

// An item is an element of a sequence's query, or of its table after that.
struct StagePagedQueries {
  using Args = PagedStagingArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const PagedArgs& paged = args.paged;
    const int64_t width = args.Width();
    const int64_t size = width + paged.table_size;
    ForEachItem(thread, args.counts.sequences * size, [&](int64_t item) {
      const int64_t token = item / size;
      const int64_t position = args.Position(token);
      if (const int64_t i = item % size; i < width) {
        Floats::Store(args.staged, token * width + i,
                      position < 0 ? 0.0F : paged.vectors[token * width + i]);
        return;
      }
      // A tile may reach past the last block, so further entries name one whose values are finite.
      const int64_t entry = item % size - width;
      const int64_t block = entry * paged.layout.block_tokens <= position ? entry : 0;
      args.tables[token * paged.table_size + entry] =
          position < 0 ? 0 : paged.BlocksOf(token)[block];
      if (entry > 0) return;
      args.counts.queries[token] = 1;
      args.counts.keys[token] = position < 0 ? 1 : static_cast<int32_t>(position + 1);
    });
  }
};

struct WidenPagedResult {
  using Args = PagedStagingArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.paged.tokens * args.Width(), [&](int64_t i) {
      args.paged.y[i] = args.Position(i / args.Width()) < 0 ? 0.0F : Floats::Load(args.staged, i);
    });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_SDPA_STAGING_H_
