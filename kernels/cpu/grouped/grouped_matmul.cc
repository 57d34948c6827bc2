// GroupedMatMul. The selections are sorted by group, so each group is one GEMM, and the weights of
// a group that no token selects are never read.

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "engine/core/deferred.h"
#include "kernels/cpu/grouped/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/simd/tile.h"

namespace braid::cpu {
namespace {

enum GroupedInput { kTokens, kGroupWeights, kGroupIndices, kGroupBias };

// The rows that one call of the tile function computes.
constexpr int64_t kGroupedRows = 8 * simd::kTileRows;

// The weights, as panels of columns that the tile function reads.
struct GroupPanels {
  int64_t Columns(int64_t panel) const { return std::min(width, columns - panel * width); }
  int64_t Count() const { return (columns + width - 1) / width; }
  int64_t Size() const { return depth * width; }

  void Pack(const float* weights, int64_t group, int64_t panel, float* packed) const {
    const int64_t column_stride = is_transposed ? depth : 1;
    simd::Tiles().pack(weights + group * depth * columns + panel * width * column_stride, depth,
                       Columns(panel), is_transposed ? 1 : columns, column_stride, packed);
  }

  int64_t groups;
  int64_t depth;
  int64_t columns;
  int64_t width;
  bool is_transposed;
};

absl::Status PackGroups(engine::PrepareContext& context, const GroupPanels& panels) {
  const int64_t size = panels.groups * panels.Count() * panels.Size();
  const auto pack = [panels, size,
                     weights = context.constant(kGroupWeights)](std::byte* target) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const auto elements, engine::HoldElements(weights));
    auto* const packed = reinterpret_cast<float*>(target);
    std::fill_n(packed, size, 0.0F);
    for (int64_t index = 0; index < panels.groups * panels.Count(); ++index) {
      panels.Pack(reinterpret_cast<const float*>(elements.get()), index / panels.Count(),
                  index % panels.Count(), packed + index * panels.Size());
    }
    return absl::OkStatus();
  };
  return context.PackConstant(
      kGroupWeights,
      absl::StrCat("groups of ", panels.depth, "x", panels.columns, " in panels of ", panels.width,
                   panels.is_transposed ? ", transposed" : ""),
      size * int64_t{sizeof(float)}, pack);
}

class GroupedLauncher {
 public:
  GroupedLauncher(const engine::PrepareContext& context, const GroupPanels& panels, bool is_packed,
                  int threads)
      : panels_(panels),
        is_packed_(is_packed),
        has_wide_indices_(context.input(kGroupIndices).dtype == kInt64),
        per_token_(context.input(kGroupIndices).shape[1]),
        selections_(context.input(kGroupIndices).size()),
        slot_size_(kGroupedRows * panels.width + (is_packed ? 0 : panels.Size())),
        rows_(selections_, 5 + 0.1 * static_cast<double>(panels.depth), threads),
        columns_(panels.Count(), 0.05 * static_cast<double>(selections_ * panels.Size()), threads),
        sorted_at_(
            portable::RoundUp(columns_.ScratchBytes<float>(slot_size_), engine::kScratchAlignment)),
        order_at_(portable::RoundUp(sorted_at_ + selections_ * panels.depth * 4, int64_t{8})) {}

  int64_t ScratchBytes() const { return order_at_ + (selections_ + panels_.groups + 2) * 8; }

  void operator()(engine::Context& device, const engine::LaunchArgs& args) const {
    if (!SortByGroup(args)) return args.faults.Report(engine::Fault::kIndexOutOfRange);
    const int64_t depth = panels_.depth;
    rows_.Run(device, [&](const Chunk& chunk) {
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        std::copy_n(args.input<float>(kTokens) + Order(args)[row] / per_token_ * depth, depth,
                    Sorted(args) + row * depth);
      }
    });
    columns_.Run(device, [&](const Chunk& chunk) {
      for (int64_t group = 0; group < panels_.groups; ++group) {
        if (Starts(args)[group] == Starts(args)[group + 1]) continue;
        for (int64_t panel = chunk.begin; panel < chunk.end; ++panel) {
          Multiply(args, group, panel, Partition::Scratch<float>(args, chunk.slot, slot_size_));
        }
      }
    });
  }

 private:
  // The tokens' rows, once for each selection and sorted by group; which selection each is; and
  // where each group starts.
  float* Sorted(const engine::LaunchArgs& args) const {
    return reinterpret_cast<float*>(args.scratch.data + sorted_at_);
  }
  int64_t* Order(const engine::LaunchArgs& args) const {
    return reinterpret_cast<int64_t*>(args.scratch.data + order_at_);
  }
  int64_t* Starts(const engine::LaunchArgs& args) const { return Order(args) + selections_; }

  // A counting sort. Fails on an index that names no group.
  bool SortByGroup(const engine::LaunchArgs& args) const {
    const auto group_of = [&](int64_t selection) -> int64_t {
      return has_wide_indices_ ? args.input<int64_t>(kGroupIndices)[selection]
                               : args.input<int32_t>(kGroupIndices)[selection];
    };
    int64_t* const starts = Starts(args);
    std::fill_n(starts, panels_.groups + 2, 0);
    for (int64_t selection = 0; selection < selections_; ++selection) {
      const int64_t group = group_of(selection);
      if (group < 0 || group >= panels_.groups) return false;
      ++starts[group + 2];
    }
    std::partial_sum(starts, starts + panels_.groups + 2, starts);
    for (int64_t selection = 0; selection < selections_; ++selection) {
      Order(args)[starts[group_of(selection) + 1]++] = selection;
    }
    return true;
  }

  // `scratch` holds a tile of results, and then a panel unless the weights are packed.
  void Multiply(const engine::LaunchArgs& args, int64_t group, int64_t panel,
                float* scratch) const {
    const simd::TileFunctions& tiles = simd::Tiles();
    const float* const weights = args.input<float>(kGroupWeights);
    const float* const bias = args.input<float>(kGroupBias);
    float* const own_panel = scratch + kGroupedRows * panels_.width;
    if (!is_packed_) panels_.Pack(weights, group, panel, own_panel);
    const int64_t first = panel * panels_.width;
    simd::Strip strip{
        .columns = panels_.Columns(panel),
        .depth = panels_.depth,
        .a_row_stride = panels_.depth,
        .a_column_stride = 1,
        .b = is_packed_ ? weights + (group * panels_.Count() + panel) * panels_.Size() : own_panel,
        .b_row_stride = portable::RoundUp(panels_.Columns(panel), tiles.lanes),
        .c = scratch,
        .c_row_stride = panels_.width,
        .bias = bias != nullptr ? bias + group * panels_.columns + first : nullptr};
    const int64_t end = Starts(args)[group + 1];
    for (int64_t row = Starts(args)[group]; row < end; row += strip.rows) {
      strip.rows = std::min(kGroupedRows, end - row);
      strip.a = Sorted(args) + row * panels_.depth;
      tiles.multiply(strip);
      for (int64_t i = 0; i < strip.rows; ++i) {
        std::copy_n(scratch + i * panels_.width, strip.columns,
                    args.output<float>(0) + Order(args)[row + i] * panels_.columns + first);
      }
    }
  }

  GroupPanels panels_;
  bool is_packed_;
  bool has_wide_indices_;
  int64_t per_token_;
  int64_t selections_;
  int64_t slot_size_;
  Partition rows_;
  Partition columns_;
  int64_t sorted_at_;  // In bytes of the scratch, after the slots.
  int64_t order_at_;
};

}  // namespace

engine::KernelOr PrepareGroupedMatMul(engine::PrepareContext& context, int threads) {
  const GroupPanels panels{.groups = context.input(kGroupWeights).shape[0],
                           .depth = context.input(kTokens).shape[1],
                           .columns = context.output(0).shape[2],
                           .width = simd::Tiles().panel_width,
                           .is_transposed = context.node().Int("transB") != 0};
  const bool packs =
      context.constant(kGroupWeights).has_value() && context.input(kGroupWeights).size() > 0;
  for (const int input : {kTokens, kGroupWeights, kGroupIndices, kGroupBias}) {
    if (!context.node().HasInput(input)) continue;
    BRAID_RETURN_IF_ERROR(input == kGroupWeights && packs ? PackGroups(context, panels)
                                                          : context.RequireRowMajor(input));
  }
  const GroupedLauncher launcher(context, panels, packs, threads);
  context.SetScratchBytes(launcher.ScratchBytes());
  return MakeKernel(launcher);
}

}  // namespace braid::cpu
