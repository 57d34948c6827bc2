#include <algorithm>
#include <cstring>

#include "kernels/cpu/generation/families.h"
#include "kernels/cpu/generation/paged_cache.h"
#include "kernels/cpu/launch.h"

namespace braid::cpu {
namespace {

// To elements of the cache that are `stride` apart.
void StoreVector(const PagedCache& cache, const float* from, int64_t count, std::byte* pool,
                 int64_t first, int64_t stride) {
  if (cache.halves == nullptr) {
    float* const to = reinterpret_cast<float*>(pool) + first;
    if (stride == 1) {
      std::copy_n(from, count, to);
    } else {
      for (int64_t i = 0; i < count; ++i) to[i * stride] = from[i];
    }
    return;
  }
  constexpr int64_t kPiece = 64;
  for (int64_t begin = 0; begin < count; begin += kPiece) {
    const int64_t size = std::min(kPiece, count - begin);
    float piece[kPiece] = {};
    std::copy_n(from + begin, size, piece);
    cache.halves->narrow(piece, kPiece, piece);
    for (int64_t i = 0; i < size; ++i) {
      std::memcpy(pool + 2 * (first + (begin + i) * stride),
                  reinterpret_cast<std::byte*>(piece) + 2 * i, 2);
    }
  }
}

}  // namespace

engine::KernelOr PrepareWriteKvBlocks(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(const HeadVectors keys,
                         HeadVectors::Prepare(context, engine::PagedOperand::kVectors));
  BRAID_ASSIGN_OR_RETURN(const HeadVectors values,
                         HeadVectors::Prepare(context, engine::PagedOperand::kValues));
  const PagedCache cache = PagedCache::Of(context);
  const portable::KvLayout layout = cache.layout;
  // Heads are outermost, since neighbouring tokens' keys share their cache lines.
  const Partition partition(layout.heads * cache.tokens, 4.0 * static_cast<double>(layout.key_size),
                            threads);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t head = item / cache.tokens;
        const int64_t token = item % cache.tokens;
        const int64_t position = PagedCache::PositionOf(args, token);
        if (position < 0) continue;
        const int32_t* const blocks = cache.BlocksOf(args, token);
        StoreVector(cache, keys.At(args, token, head), layout.key_size, args.output(0),
                    layout.TransposedKey(blocks, head, position), layout.block_tokens);
        StoreVector(cache, values.At(args, token, head), layout.value_size, args.output(0),
                    layout.Value(blocks, head, position), 1);
      }
    });
  });
}

}  // namespace braid::cpu
