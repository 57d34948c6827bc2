#include "kernels/cpu/quantized/integer_panels.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/column_copies.h"
#include "kernels/cpu/onednn/primitive.h"
#include "kernels/cpu/quantized/families.h"
#include "kernels/cpu/simd/integer.h"

namespace braid::cpu {
namespace {

using portable::CeilDiv;
using portable::RoundUp;

uint8_t FlipToSigned(DType type) { return type == kUInt8 ? 128 : 0; }

void PackIntegers(const IntegerPanels& panels, const Tensor& b, std::byte* packed) {
  const IntegerMatrices& matrices = panels.matrices;
  std::memset(packed, 0, panels.bytes);
  const auto* const elements = static_cast<const uint8_t*>(b.data());
  const uint8_t flip = FlipToSigned(b.dtype());
  const int64_t taps = std::max<int64_t>(matrices.taps, 1);
  const int64_t channels = matrices.depth / taps;
  const int64_t column_stride = matrices.taps > 0 ? matrices.depth : 1;
  const int64_t channel_stride = matrices.taps > 0 ? taps : matrices.columns;
  for (int64_t group = 0; group < matrices.groups; ++group) {
    for (int64_t index = 0; index < panels.count; ++index) {
      const int64_t count = panels.Columns(index);
      const int64_t width = panels.Width(index);
      const int64_t first = group * matrices.columns + index * panels.width;
      int32_t* __restrict const sums = reinterpret_cast<int32_t*>(packed) + first;
      auto* const panel = reinterpret_cast<int8_t*>(packed + panels.Start(group, index));
      for (int64_t tap = 0, k = 0; tap < taps; ++tap) {
        for (int64_t channel = 0; channel < channels; ++channel, ++k) {
          const uint8_t* const from =
              elements + first * column_stride + channel * channel_stride + tap;
          int8_t* __restrict const to = panel + k / 4 * 4 * width + k % 4;
          for (int64_t i = 0; i < count; ++i) {
            to[4 * i] = static_cast<int8_t>(from[i * column_stride] ^ flip);
            sums[i] += to[4 * i];
          }
        }
      }
      if (const auto sort_quads = simd::Integers().sort_quads) {
        sort_quads(panel, CeilDiv(matrices.depth, 4), width,
                   reinterpret_cast<uint16_t*>(packed + panels.ScheduleStart(group, index)));
      }
    }
  }
}

}  // namespace

bool IntegerPanels::CanSuitLibrary(const IntegerMatrices& matrices) {
  const int64_t width = simd::Tiles().panel_width;
  return (width == 16 || width == 64) && matrices.columns >= width &&
         matrices.depth >= kLibraryDepth;
}

IntegerPanels::IntegerPanels(const IntegerMatrices& of, bool for_library)
    : matrices(of),
      suits_library(CanSuitLibrary(of) && (for_library || onednn::HasAmx())),
      count(CeilDiv(of.columns, width)),
      depth(RoundUp(of.depth, suits_library ? kLibraryDepth : 4)),
      schedule_bytes(
          simd::Integers().sort_quads == nullptr
              ? 0
              : RoundUp(2 * (simd::IntegerFunctions::kScheduleHeader + depth / 4), kLineBytes)),
      first(RoundUp(of.groups * of.columns * int64_t{sizeof(int32_t)}, kLineBytes)),
      group_bytes(depth * RoundUp(of.columns, lanes) + count * schedule_bytes),
      bytes(first + of.groups * group_bytes) {}

absl::Status IntegerPanels::Pack(engine::PrepareContext& context, int input) const {
  const auto pack = [this, b = context.constant(input)](std::byte* packed) {
    PackIntegers(*this, b, packed);
    return absl::OkStatus();
  };
  return context.PackConstant(
      input,
      absl::StrCat(suits_library ? "deep " : "", "quads in ", matrices.groups, " groups of ",
                   matrices.taps, " taps by ", width),
      bytes, pack);
}

bool GathersIntegerColumns(const engine::PrepareContext& context) {
  return context.node().Has("tied") && context.node().Int("axis") == 1 &&
         context.constant(0).has_value() && DTypeSize(context.input(0).dtype) == 1;
}

engine::KernelOr PrepareGatherIntegerColumns(engine::PrepareContext& context, int threads) {
  const engine::TensorDesc table = context.input(0);
  const IntegerPanels panels({.columns = table.shape[1], .depth = table.shape[0]});
  BRAID_RETURN_IF_ERROR(panels.Pack(context, 0));
  const uint8_t flip = FlipToSigned(table.dtype);
  context.SetOutputOrder(0, DepthLastOrder(context.output(0).rank()));
  return PrepareColumnCopies(
      context, threads, panels.matrices.columns, panels.matrices.depth,
      [panels, flip](const std::byte* packed, int64_t column, std::byte* to) {
        const int64_t panel = column / panels.width;
        const std::byte* const from = packed + panels.Start(0, panel) + column % panels.width * 4;
        const int64_t stride = 4 * panels.Width(panel);
        for (int64_t k = 0; k < panels.matrices.depth; ++k) {
          to[k] = from[k / 4 * stride + k % 4] ^ std::byte{flip};
        }
      });
}

}  // namespace braid::cpu
