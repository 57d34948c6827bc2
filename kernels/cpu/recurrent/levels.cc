#include "kernels/cpu/recurrent/levels.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/cpu/simd/gates.h"
#include "kernels/cpu/simd/tile.h"
#include "kernels/portable/index.h"

namespace braid::cpu {
namespace {

using generic::RecurrentLayer;

const std::vector<float>& ScalesOfR(const engine::Node& node) {
  return std::get<std::vector<float>>(node.attributes.at("r_scales"));
}

}  // namespace

bool HasLevels(const engine::PrepareContext& context, const RecurrentLayer& layer) {
  constexpr int64_t kMostDepth = 1 << 14;
  const engine::Node& node = context.node();
  if (!layer.rounds_state || !node.Has("r_scales") || layer.hidden > kMostDepth ||
      !context.constant(RecurrentLayer::kR).has_value()) {
    return false;
  }
  const std::vector<float>& scales = ScalesOfR(node);
  return (std::ssize(scales) == layer.directions ||
          std::ssize(scales) == layer.directions * 4 * layer.hidden) &&
         std::ranges::all_of(scales, [](float scale) { return scale > 1e-20F && scale < 1e20F; });
}

absl::Status PackLevels(engine::PrepareContext& context, const RecurrentLayer& layer) {
  const int64_t lanes = simd::Tiles().lanes;
  const int64_t hidden = layer.hidden;
  const int64_t width = portable::RoundUp(hidden, lanes);
  const int64_t per_unit = simd::LevelProduct::FloatsPerUnit(portable::CeilDiv(hidden, 2));
  const int64_t bytes = layer.directions * width * per_unit * int64_t{sizeof(float)};
  const auto pack = [=, scales = ScalesOfR(context.node()),
                     r = context.constant(RecurrentLayer::kR)](std::byte* packed) {
    std::fill_n(packed, bytes, std::byte{0});
    const int64_t rows = r.size() / hidden;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t unit = row % hidden;
      const int64_t gate = row / hidden % 4;
      const float scale = scales[row / (rows / std::ssize(scales))];
      float* const column = reinterpret_cast<float*>(packed) +
                            (row / (4 * hidden) * width + unit - unit % lanes) * per_unit +
                            gate * lanes + unit % lanes;
      *column = scale;
      for (int64_t k = 0; k < hidden; ++k) {
        const auto level =
            static_cast<int16_t>(std::lrint(r.values<float>()[row * hidden + k] / scale));
        std::memcpy(reinterpret_cast<int16_t*>(column + (1 + k / 2) * 4 * lanes) + k % 2, &level,
                    sizeof(level));
      }
    }
    return absl::OkStatus();
  };
  return context.PackConstant(RecurrentLayer::kR, absl::StrCat("levels by ", lanes), bytes, pack);
}

}  // namespace braid::cpu
