#ifndef BRAID_ENGINE_PLAN_FOLLOWED_BYTES_H_
#define BRAID_ENGINE_PLAN_FOLLOWED_BYTES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "engine/plan/plan.h"

namespace braid::engine {

// The bytes of a buffer that the verifier must follow. Between two places where a range begins or
// ends, the accesses repeat with the least common multiple of their strides. So one such period
// stands for the rest, which is a gap, and a window of an image costs the same at any size.
class FollowedBytes {
 public:
  struct Piece {
    int64_t begin = 0;
    int64_t end = 0;
  };

  // By buffer. The ranges need not be valid.
  static std::vector<FollowedBytes> Of(const Plan& plan);

  // The first at or after an offset.
  int64_t Next(int64_t offset) const;

  // Numbers the followed bytes of a piece as if there were no gaps. There may be none.
  Piece Close(Piece piece) const { return {Before(piece.begin), Before(piece.end)}; }
  // The offsets of such a piece, up to its first gap.
  Piece Open(Piece piece) const;

 private:
  struct Gap {
    int64_t begin = 0;
    int64_t end = 0;
    int64_t before = 0;  // The bytes that are followed.
  };

  void FindGaps(std::span<const Plan::Range* const> ranges);
  // The last that begins at or before an offset.
  Gap GapUpTo(int64_t offset) const;
  int64_t Before(int64_t offset) const;

  std::vector<Gap> gaps_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_FOLLOWED_BYTES_H_
