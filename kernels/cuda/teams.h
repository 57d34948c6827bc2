// How many threads share a row. Shapes alone settle it, so a row's terms are combined in the same
// order on every GPU. For host code.

#ifndef BRAID_KERNELS_CUDA_TEAMS_H_
#define BRAID_KERNELS_CUDA_TEAMS_H_

#include <cstdint>
#include <cstdlib>

#include "kernels/cuda/bodies/team.h"

namespace braid::cuda {

struct Rows {
  int64_t count = 0;
  int64_t columns = 0;
  // How many consecutive rows lie closer together in memory than the columns of one do.
  int64_t abreast = 1;
};

template <int N>
int64_t Abreast(const portable::Loop<N>& rows, int operand, int64_t column_stride) {
  const auto& inner = rows.axes[0];
  return std::abs(inner.strides[operand]) < std::abs(column_stride) ? inner.extent : 1;
}

TeamShape ChooseTeam(const Rows& rows);

// The length of the parts into which to cut rows that are too few and too long for a team each.
// It is `rows.columns` if they are best left whole.
int64_t ChoosePartLength(const Rows& rows);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_TEAMS_H_
