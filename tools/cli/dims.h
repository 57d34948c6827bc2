// Symbolic dimensions, as --dim sets them.

#ifndef BRAID_TOOLS_CLI_DIMS_H_
#define BRAID_TOOLS_CLI_DIMS_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "braid/braid.h"

namespace braid::cli {

struct DimRange {
  int64_t least = 0;
  int64_t most = 0;
  bool is_drawn = false;  // It was given as LOW:HIGH.
};

using DimRanges = std::map<std::string, DimRange, std::less<>>;

// From "seq=128" or "seq=4:256".
StatusOr<std::pair<std::string, DimRange>> ParseDim(std::string_view text);

// The names by which --dim can reach an input. A dimension that the model calls "past + seq" has
// that name and those of its terms.
std::vector<std::string> DimNames(const ValueInfo& input);

// The input's shape, with each dimension at its most. Fails if one is not set.
StatusOr<std::vector<int64_t>> ShapeUnder(const DimRanges& dims, const ValueInfo& input);

// Makes the inputs of one run after another, with the dimensions that have a range drawn evenly.
// Any number of threads may call it at once.
class InputDraws {
 public:
  InputDraws() = default;
  // `generated` are the inputs that take their shapes from `dims`.
  InputDraws(DimRanges dims, const std::vector<ValueInfo>& generated, uint64_t seed);

  bool empty() const { return varying_.empty(); }

  // `inputs`, with new tensors for those that have such a dimension. They depend only on the seed
  // and the run's number.
  StatusOr<TensorMap> ForRun(int64_t run, TensorMap inputs) const;

 private:
  DimRanges dims_;
  std::vector<ValueInfo> varying_;
  uint64_t seed_ = 0;
};

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_DIMS_H_
