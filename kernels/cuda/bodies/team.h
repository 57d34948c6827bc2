// Threads that share a row: from a single one to a whole block. For bodies that cooperate.

#ifndef BRAID_KERNELS_CUDA_BODIES_TEAM_H_
#define BRAID_KERNELS_CUDA_BODIES_TEAM_H_

#include <cstdint>

#include "kernels/cuda/bodies/warp.h"

namespace braid::cuda {

// A team is `lanes` neighbouring lanes in each of `warps` neighbouring warps. Both are powers of
// two. The other lanes of those warps take the next rows.
struct TeamShape {
  BRAID_HOST_DEVICE constexpr int size() const { return lanes * warps; }

  int lanes = 1;
  int warps = 1;
};

// The warps that give each of `rows` a team of its own.
constexpr int64_t WarpsFor(int64_t rows, TeamShape team) {
  return portable::CeilDiv(rows, kLanes / team.lanes) * team.warps;
}

template <class Thread>
struct Team {
  // The member number of a thread that has no row. It still has to shuffle and wait.
  static constexpr int64_t kIdle = INT64_MAX;

  // True in one thread for each row.
  BRAID_HOST_DEVICE bool leads() const { return member == 0; }

  // Calls `visit(column)` for this thread's share of a row. A column always goes to the same
  // thread, here and in Reduce, so a row may be overwritten in place.
  template <class Visitor>
  BRAID_HOST_DEVICE void ForEachColumn(int64_t columns, Visitor visit) const {
    for (int64_t column = member; column < columns; column += shape.size()) visit(column);
  }

  // Gives every member `term(column)` combined over the row, in an order that the team's shape
  // settles. `combine` must be commutative. All that ForEachRow visits must make the same calls.
  template <class T, class Combine, class Term>
  BRAID_HOST_DEVICE T Reduce(int64_t columns, T identity, Combine combine, Term term) const {
    static_assert(sizeof(T) * kBlockThreads <= kSharedBytes);
    T total = identity;
    ForEachColumn(columns, [&](int64_t column) { total = combine(total, term(column)); });
    for (int mask = shape.lanes / 2; mask > 0; mask /= 2) {
      total = combine(total, thread.Shuffle(total, mask));
    }
    if (shape.warps == 1) return total;

    T* totals = static_cast<T*>(thread.Shared());
    totals[thread.index] = total;
    thread.Barrier();
    // This lane in the team's first warp.
    const int first = thread.index & ~((shape.warps - 1) * kLanes);
    total = totals[first];
    for (int warp = 1; warp < shape.warps; ++warp) {
      total = combine(total, totals[first + warp * kLanes]);
    }
    thread.Barrier();  // Before the next call overwrites them.
    return total;
  }

  const Thread& thread;
  TeamShape shape;
  int64_t member;
};

// Calls `visit(team, row)` for this thread's share of `rows`. An idle team is given the last row,
// and none of its columns.
template <class Thread, class Visitor>
BRAID_HOST_DEVICE void ForEachRow(const Thread& thread, TeamShape shape, int64_t rows,
                                  Visitor visit) {
  const int lane = thread.index % kLanes;
  const int warp = thread.index / kLanes;
  const int warp_rows = kLanes / shape.lanes;
  const int block_rows = kBlockWarps / shape.warps * warp_rows;
  const int warp_start = warp / shape.warps * warp_rows;
  const int64_t member = warp % shape.warps * shape.lanes + lane % shape.lanes;
  // Threads that wait for each other stop together: a block if there are barriers, else a warp.
  const int64_t end = rows - (shape.warps > 1 ? 0 : warp_start);
  BRAID_NO_UNROLL
  for (int64_t start = thread.block * block_rows; start < end;
       start += thread.blocks * block_rows) {
    const int64_t row = start + warp_start + lane / shape.lanes;
    const bool idle = row >= rows;
    visit(Team<Thread>{thread, shape, idle ? Team<Thread>::kIdle : member}, idle ? rows - 1 : row);
  }
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_TEAM_H_
