#include "engine/passes/decompose/byte_levels.h"

#include <vector>

#include "engine/core/dtype.h"
#include "engine/core/format_of.h"

namespace braid::engine {

Tensor ByteLevels(DType dtype) {
  const int bits = static_cast<int>(DTypeBits(dtype));
  const StorageFormat format =
      IsForStorage(dtype)
          ? FormatOf(dtype)
          : StorageFormat{dtype == kInt8 ? StorageFormat::kSigned : StorageFormat::kUnsigned, bits};
  std::vector<float> numbers;
  for (int byte = 0; byte < 256; ++byte) {
    for (int shift = 0; shift < 8; shift += bits) {
      numbers.push_back(static_cast<float>(format.Decode(byte >> shift)));
    }
  }
  return *Tensor::FromValues({256, 8 / bits}, numbers);
}

Tensor Bnb4Levels(int64_t quant_type) {
  // FP4's, and then NF4's.
  constexpr float kLevels[2][16] = {
      {0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 1 / 2.0F, 1 / 6.0F, 1 / 4.0F,  //
       -0.0F, -1 / 192.0F, -2 / 3.0F, -1, -1 / 3.0F, -1 / 2.0F, -1 / 6.0F, -1 / 4.0F},
      {-1, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
       0.079580300F, 0.16093020F, 0.24611230F, 0.33791524F, 0.44070983F, 0.56261700F, 0.72295684F,
       1}};
  std::vector<float> pairs;
  for (int byte = 0; byte < 256; ++byte) {
    pairs.insert(pairs.end(), {kLevels[quant_type][byte / 16], kLevels[quant_type][byte % 16]});
  }
  return *Tensor::FromValues({256, 2}, pairs);
}

}  // namespace braid::engine
