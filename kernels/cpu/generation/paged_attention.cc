// PagedAttention. A block's keys and values are panels of the tiled GEMM as they lie. A task takes
// a band of one conversation's tokens, with all the heads of one group, through a softmax that sees
// a span of keys at a time. Lengths are data, so tasks are listed at each launch.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>
#include <span>

#include "kernels/cpu/generation/families.h"
#include "kernels/cpu/generation/paged_cache.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/online_softmax.h"

namespace braid::cpu {
namespace {

using portable::CeilDiv;
using portable::RoundUp;

constexpr int64_t kBandRows = 8 * simd::kTileRows;
constexpr int64_t kSpanBlocks = 8;
// With fewer tasks for each thread, those of single tokens share out their keys.
constexpr int64_t kFewTasks = 4;

class PagedAttention final : public engine::Kernel {
 public:
  PagedAttention(const engine::PrepareContext& context, const HeadVectors& queries, int threads)
      : cache_(PagedCache::Of(context)),
        queries_(queries),
        group_(context.output(0).shape[1] / layout_.heads),
        scale_(context.node().Float("scale")),
        window_(context.node().Int("window")),
        threads_(threads) {}

  int64_t ScratchBytes() const {
    return threads_ * slot_bytes_ + cache_.tokens * int64_t{sizeof(Band)} +
           kFewTasks * threads_ * threads_ * part_size_ * int64_t{sizeof(float)};
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    auto* const listed = reinterpret_cast<Band*>(args.scratch.data + threads_ * slot_bytes_);
    auto* const parts = reinterpret_cast<float*>(listed + cache_.tokens);
    const std::span<const Band> bands = ListBands(args, listed);
    const int64_t whole = std::ssize(bands) * layout_.heads;
    const bool splits =
        whole < kFewTasks * threads_ && !SharesEvenly(whole, threads_) &&
        std::ranges::all_of(bands, [](const Band& band) { return band.tokens == 1; });
    const int64_t pieces = splits ? threads_ : 1;
    double keys = 0;
    for (const Band& band : bands) keys += static_cast<double>(band.Cost());
    const double ns = keys * static_cast<double>(layout_.heads * layout_.key_size) / 8;
    std::atomic<int64_t> next = 0;
    Partition(threads_, ns / threads_, threads_).Run(context, [&](const Chunk& chunk) {
      for (int64_t task = 0;
           (task = next.fetch_add(1, std::memory_order_relaxed)) < whole * pieces;) {
        const Band& band = bands[task / pieces / layout_.heads];
        const int64_t head = task / pieces % layout_.heads;
        const Workspace space = WorkspaceOf(args, chunk.slot);
        Attend(args, band, head, task % pieces, pieces, space);
        if (splits) {
          SavePart(space, parts + task * part_size_);
        } else {
          Deliver(args, band, head, space);
        }
      }
    });
    for (int64_t task = 0; splits && task < whole; ++task) {
      JoinParts(args, bands[task / layout_.heads], task % layout_.heads,
                parts + task * pieces * part_size_);
    }
    return absl::OkStatus();
  }

 private:
  // Tokens of one conversation.
  struct Band {
    // Reading a key costs about as much as multiplying it by a few tokens.
    int64_t Cost() const { return (position + tokens) * (tokens + 3); }

    int64_t first = 0;
    int64_t tokens = 0;
    int64_t position = 0;  // Of the first.
  };

  // A thread's scratch, with a row for each head of each token.
  struct Workspace {
    float* queries;
    float* mixed;
    float* scores;
    simd::RunningSoftmax* running;
  };

  Workspace WorkspaceOf(const engine::LaunchArgs& args, int slot) const {
    auto* const queries = reinterpret_cast<float*>(args.scratch.data + slot * slot_bytes_);
    float* const mixed = queries + most_rows_ * query_stride_;
    float* const scores = mixed + most_rows_ * layout_.value_stride;
    return {queries, mixed, scores,
            reinterpret_cast<simd::RunningSoftmax*>(scores + most_rows_ * score_stride_)};
  }

  float* ResultOf(const engine::LaunchArgs& args, int64_t token, int64_t head, int64_t row) const {
    return args.output<float>(0) +
           (((token + row / group_) * layout_.heads + head) * group_ + row % group_) *
               layout_.value_size;
  }

  // The costliest come first. Padding gets its zeros here. A band ends with its block, which others
  // may share: a weight of 0 would not hide a later token's NaN.
  std::span<const Band> ListBands(const engine::LaunchArgs& args, Band* bands) const {
    Band* end = bands;
    for (int64_t token = 0; token < cache_.tokens; ++token) {
      const int64_t position = PagedCache::PositionOf(args, token);
      if (position < 0) {
        std::fill(ResultOf(args, token, 0, 0), ResultOf(args, token + 1, 0, 0), 0.0F);
      } else if (end > bands && end[-1].tokens < band_tokens_ &&
                 position % layout_.block_tokens != 0 && end[-1].first + end[-1].tokens == token &&
                 cache_.BlocksOf(args, token - 1) == cache_.BlocksOf(args, token)) {
        ++end[-1].tokens;
      } else {
        *end++ = {token, 1, position};
      }
    }
    std::ranges::sort(bands, end, std::greater(), &Band::Cost);
    return {bands, end};
  }

  const float* CacheAt(const engine::LaunchArgs& args, int64_t element) const {
    return args.input<float>(engine::PagedOperand::kCache) + (element >> shift_);
  }

  // Over one of `pieces` shares of the blocks that the band sees.
  void Attend(const engine::LaunchArgs& args, const Band& band, int64_t head, int64_t piece,
              int64_t pieces, const Workspace& space) const {
    const int64_t rows = band.tokens * group_;
    for (int64_t row = 0; row < rows; ++row) {
      softmax_.blend(queries_.At(args, band.first + row / group_, head * group_ + row % group_),
                     scale_, space.queries + row * query_stride_, 0, layout_.key_size);
      space.running[row] = {};
    }
    std::fill_n(space.mixed, rows * layout_.value_stride, 0.0F);
    const int64_t size = layout_.block_tokens;
    const int64_t first = portable::FirstInWindow(band.position, window_) / size;
    const int64_t count = CeilDiv(band.position + band.tokens, size) - first;
    const int64_t end =
        std::min((first + count * (piece + 1) / pieces) * size, band.position + band.tokens);
    const int32_t* const blocks = cache_.BlocksOf(args, band.first);
    for (int64_t begin = (first + count * piece / pieces) * size; begin < end;
         begin += kSpanBlocks * size) {
      const int64_t keys = std::min(kSpanBlocks * size, end - begin);
      const auto keys_at = [&](int64_t key) {
        return CacheAt(args, layout_.TransposedKey(blocks, head, begin + key));
      };
      const auto values_at = [&](int64_t key) {
        return CacheAt(args, layout_.Value(blocks, head, begin + key));
      };
      for (int64_t key = 0; key < keys; key += size) {
        Multiply({.rows = rows,
                  .columns = RoundUp(std::min(size, keys - key), tiles_.lanes),
                  .depth = layout_.key_size,
                  .a = space.queries,
                  .a_row_stride = query_stride_,
                  .b = keys_at(key),
                  .b_row_stride = size,
                  .c = space.scores + key,
                  .c_row_stride = score_stride_,
                  .upcoming = key + size < keys ? keys_at(key + size) : values_at(0)});
      }
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t position = band.position + row / group_;
        softmax_.advance(space.scores + row * score_stride_, keys,
                         portable::FirstInWindow(position, window_) - begin,
                         std::min(position + 1 - begin, keys), space.running[row],
                         space.mixed + row * layout_.value_stride, layout_.value_size);
      }
      for (int64_t key = 0; key < keys; key += size) {
        Multiply({.rows = rows,
                  .columns = layout_.value_size,
                  .depth = std::min(size, keys - key),
                  .a = space.scores + key,
                  .a_row_stride = score_stride_,
                  .b = values_at(key),
                  .b_row_stride = layout_.value_stride,
                  .c = space.mixed,
                  .c_row_stride = layout_.value_stride,
                  .addend = space.mixed,
                  .upcoming = key + size < keys    ? values_at(key + size)
                              : begin + keys < end ? keys_at(keys)
                                                   : nullptr});
      }
    }
  }

  // Of any width. b's stride counts the cache's elements, and what is upcoming is as large as b.
  void Multiply(const simd::Strip& whole) const {
    simd::Strip strip = whole;
    strip.a_column_stride = 1;
    strip.b_row_stride >>= shift_;
    for (int64_t column = 0; column < whole.columns; column += tiles_.panel_width) {
      strip.columns = std::min(tiles_.panel_width, whole.columns - column);
      strip.b = whole.b + (column >> shift_);
      strip.c = whole.c + column;
      if (whole.addend != nullptr) strip.addend = whole.addend + column;
      if (whole.upcoming != nullptr) {
        strip.upcoming = whole.upcoming + (column * whole.depth >> shift_);
        strip.upcoming_size = strip.columns * whole.depth >> shift_;
      }
      multiply_(strip);
    }
  }

  void Deliver(const engine::LaunchArgs& args, const Band& band, int64_t head,
               const Workspace& space) const {
    for (int64_t row = 0; row < band.tokens * group_; ++row) {
      softmax_.blend(space.mixed + row * layout_.value_stride, 1 / space.running[row].sum,
                     ResultOf(args, band.first, head, row), 0, layout_.value_size);
    }
  }

  // A part has each row's peak and sum, and then the rows.
  void SavePart(const Workspace& space, float* part) const {
    for (int64_t row = 0; row < group_; ++row) {
      part[2 * row] = space.running[row].peak;
      part[2 * row + 1] = space.running[row].sum;
    }
    std::copy_n(space.mixed, group_ * layout_.value_stride, part + 2 * group_);
  }

  void JoinParts(const engine::LaunchArgs& args, const Band& band, int64_t head,
                 const float* parts) const {
    for (int64_t row = 0; row < group_; ++row) {
      const auto of_piece = [&](int piece) { return parts + piece * part_size_; };
      float peak = of_piece(0)[2 * row];
      for (int i = 1; i < threads_; ++i) peak = std::max(peak, of_piece(i)[2 * row]);
      const auto weight = [&](int piece) { return std::exp(of_piece(piece)[2 * row] - peak); };
      float sum = 0;
      for (int i = 0; i < threads_; ++i) sum += weight(i) * of_piece(i)[2 * row + 1];
      for (int i = 0; i < threads_; ++i) {
        softmax_.blend(of_piece(i) + 2 * group_ + row * layout_.value_stride, weight(i) / sum,
                       ResultOf(args, band.first, head, row), i > 0 ? 1 : 0, layout_.value_size);
      }
    }
  }

  const simd::TileFunctions& tiles_ = simd::Tiles();
  const simd::OnlineSoftmaxFunctions& softmax_ = simd::OnlineSoftmax();
  const PagedCache cache_;
  const portable::KvLayout& layout_ = cache_.layout;
  const HeadVectors queries_;
  const int64_t group_;  // The heads that share their keys.
  const float scale_;
  const int64_t window_;
  const int threads_;
  const int shift_ = cache_.halves != nullptr ? 1 : 0;  // From the cache's elements to floats.
  void (*const multiply_)(const simd::Strip&) = shift_ > 0 ? cache_.halves->multiply
                                                           : tiles_.multiply;
  const int64_t band_tokens_ = std::clamp<int64_t>(kBandRows / group_, 1, cache_.tokens);
  const int64_t most_rows_ = band_tokens_ * group_;
  const int64_t query_stride_ = RoundUp(layout_.key_size, kLineFloats);
  // An odd number of lines keeps the rows out of one another's cache sets.
  const int64_t score_stride_ = kSpanBlocks * layout_.block_tokens + kLineFloats;
  // Whole pages, since a core fetches ahead to the end of one.
  const int64_t slot_bytes_ =
      RoundUp(most_rows_ * (query_stride_ + layout_.value_stride + score_stride_ + 2) *
                  int64_t{sizeof(float)},
              4096) +
      4096;
  const int64_t part_size_ = RoundUp(group_ * (2 + layout_.value_stride), kLineFloats);
};

}  // namespace

engine::KernelOr PreparePagedAttention(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(const HeadVectors queries,
                         HeadVectors::Prepare(context, engine::PagedOperand::kVectors));
  auto kernel = std::make_unique<PagedAttention>(context, queries, threads);
  context.SetScratchBytes(kernel->ScratchBytes());
  return kernel;
}

}  // namespace braid::cpu
