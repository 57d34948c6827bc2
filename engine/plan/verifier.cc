#include "engine/plan/verifier.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <memory_resource>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/plan/followed_bytes.h"
#include "engine/plan/verify_ranks.h"

namespace braid::engine {
namespace {

// These bound the time and memory that a plan from a file can take.
constexpr int64_t kMaxRepeatedPieces = int64_t{1} << 22;
constexpr int64_t kMaxClockEntries = int64_t{1} << 27;

constexpr int kNobody = -1;

using Piece = FollowedBytes::Piece;

struct Reader {
  int step = kNobody;
  const Plan::Range* range = nullptr;
};

// What has happened to a run of bytes.
struct History {
  int writer = kNobody;
  const Plan::Range* written = nullptr;
  absl::InlinedVector<Reader, 2> readers;  // Since the write: those that no later one follows.
};

// From each offset up to the next.
using Histories = std::pmr::map<int64_t, History>;

class Verifier {
 public:
  explicit Verifier(const Plan& plan)
      : plan_(plan),
        followed_(FollowedBytes::Of(plan)),
        last_on_stream_(plan.streams.size(), kNobody),
        histories_(&memory_) {
    histories_.resize(plan.buffers.size());
    for (Histories& histories : histories_) histories.try_emplace(0);
  }

  absl::Status Run() {
    std::vector<int> lane_of;  // By stream.
    lane_of.reserve(plan_.streams.size());
    for (const Plan::Stream& stream : plan_.streams) lane_of.push_back(ranks_[stream.rank].lanes++);
    int64_t entries = 0;
    seats_.reserve(plan_.steps.size());
    for (const Plan::Step& step : plan_.steps) {
      const int rank = plan_.streams[step.stream].rank;
      seats_.push_back({rank, lane_of[step.stream], entries});
      entries += ranks_[rank].lanes;
    }
    if (entries > kMaxClockEntries) {
      return absl::ResourceExhaustedError(absl::StrCat("a plan of ", plan_.steps.size(),
                                                       " steps on ", plan_.streams.size(),
                                                       " streams is too large to verify"));
    }
    clocks_.assign(entries, kNobody);
    for (int step = 0; step < std::ssize(plan_.steps); ++step) {
      BRAID_RETURN_IF_ERROR(AdvanceClock(step));
      if (plan_.steps[step].collective) BRAID_RETURN_IF_ERROR(FollowLastCollective(step));
      for (const Plan::Range& range : plan_.steps[step].reads) {
        BRAID_RETURN_IF_ERROR(FindPieces(step, range));
        for (Piece piece : pieces_) BRAID_RETURN_IF_ERROR(Read(step, range, piece));
      }
      for (const Plan::Range& range : plan_.steps[step].writes) {
        BRAID_RETURN_IF_ERROR(FindPieces(step, range));
        for (Piece piece : pieces_) BRAID_RETURN_IF_ERROR(Write(step, range, piece));
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Rank {
    int lanes = 0;  // Its streams.
    int last_collective = kNobody;
  };

  // What Ordered needs of a step, apart from the plan's large ones so that it stays in the cache.
  struct Seat {
    int rank = 0;
    int lane = 0;       // Its stream's entry in a clock.
    int64_t clock = 0;  // Where its own begins in `clocks_`.
  };

  int RankOf(int step) const { return seats_[step].rank; }

  std::string Name(int step) const {
    return absl::StrCat("step ", plan_.steps[step].id, " (", plan_.steps[step].op, ")");
  }

  std::string Bytes(const Plan::Range& range, Piece piece) const {
    const auto [begin, end] = followed_[range.buffer].Open(piece);
    return absl::StrCat("bytes [", begin, ", ", end, ") of buffer ",
                        plan_.buffers[range.buffer].id);
  }

  // A clock holds, for each stream of its rank, the last step there that has completed when this
  // one has.
  absl::Status AdvanceClock(int step) {
    const std::span clock(&clocks_[seats_[step].clock], ranks_[RankOf(step)].lanes);
    const auto follow = [&](int earlier) {
      for (size_t lane = 0; lane < clock.size(); ++lane) {
        clock[lane] = std::max(clock[lane], clocks_[seats_[earlier].clock + lane]);
      }
    };
    const int previous = std::exchange(last_on_stream_[plan_.steps[step].stream], step);
    if (previous != kNobody) follow(previous);
    for (int awaited : plan_.steps[step].waits) {
      if (awaited >= step) {
        return Unsafe("possible deadlock: ", Name(step), " waits for ", Name(awaited),
                      ", which is not listed before it");
      }
      if (RankOf(awaited) != RankOf(step)) {
        return Unsafe(Name(step), " waits for ", Name(awaited), ", which is on another rank");
      }
      follow(awaited);
    }
    clock[seats_[step].lane] = step;
    return absl::OkStatus();
  }

  bool Ordered(int earlier, int later) const {
    return RankOf(earlier) == RankOf(later) &&
           clocks_[seats_[later].clock + seats_[earlier].lane] >= earlier;
  }

  absl::Status FollowLastCollective(int step) {
    const int last = std::exchange(ranks_[RankOf(step)].last_collective, step);
    if (last == kNobody || Ordered(last, step)) return absl::OkStatus();
    return Unsafe("nothing orders ", Name(last), " and ", Name(step),
                  ", so ranks may reach them in different orders");
  }

  // Sets `pieces_` to the runs of followed bytes that a range covers.
  absl::Status FindPieces(int step, const Plan::Range& range) {
    const Plan::Buffer& buffer = plan_.buffers[range.buffer];
    if (buffer.rank != RankOf(step)) {
      return Unsafe(Name(step), " accesses \"", range.value, "\" in buffer ", buffer.id,
                    ", which is on another rank");
    }
    const auto outside = [&] {
      return Unsafe(Name(step), " accesses \"", range.value, "\" outside the ", buffer.bytes,
                    " bytes of buffer ", buffer.id);
    };
    if (range.offset < 0 || range.bytes < 0 || range.bytes > buffer.bytes - range.offset) {
      return outside();
    }
    const auto is_empty = [](const Plan::Repeat& repeat) { return repeat.count <= 0; };
    pieces_.clear();
    if (range.bytes == 0 || std::ranges::any_of(range.repeat, is_empty)) return absl::OkStatus();
    const FollowedBytes& followed = followed_[range.buffer];
    Piece hull{range.offset, range.offset + range.bytes};
    pieces_.push_back(hull);
    for (const auto& [count, stride] : range.repeat) {
      int64_t reach = 0;
      if (__builtin_mul_overflow(count - 1, stride, &reach) || reach < -hull.begin ||
          reach > buffer.bytes - hull.end) {
        return outside();
      }
      if (reach == 0) continue;
      (reach < 0 ? hull.begin : hull.end) += reach;
      if (pieces_.size() == 1 && std::abs(stride) <= pieces_[0].end - pieces_[0].begin) {
        pieces_[0] = hull;
        continue;
      }
      const int64_t before = std::ssize(pieces_);
      for (int64_t row = 1; row < count; ++row) {
        // Only a buffer whose repeats are single and rising has gaps.
        if (const int64_t begin = range.offset + row * stride; followed.Next(begin) > begin) {
          row = std::min((followed.Next(begin) - range.offset) / stride, count - 1);
        }
        pieces_left_ -= before;
        if (pieces_left_ < 0) {
          return absl::ResourceExhaustedError(absl::StrCat(
              Name(step), ": the plan's repeats make more than ", kMaxRepeatedPieces, " ranges"));
        }
        for (int64_t i = 0; i < before; ++i) {
          pieces_.push_back({pieces_[i].begin + row * stride, pieces_[i].end + row * stride});
        }
      }
    }
    for (Piece& piece : pieces_) piece = followed.Close(piece);
    std::erase_if(pieces_, [](Piece piece) { return piece.begin == piece.end; });
    return absl::OkStatus();
  }

  std::pair<Histories::iterator, Histories::iterator> Isolate(int buffer, Piece piece) {
    Histories& histories = histories_[buffer];
    // `next` is the first history that does not begin before `at`.
    const auto split = [&](Histories::iterator next, int64_t at) {
      if (next != histories.end() && next->first == at) return next;
      return histories.emplace_hint(next, at, std::prev(next)->second);
    };
    const auto first = split(histories.lower_bound(piece.begin), piece.begin);
    auto next = first;
    while (next != histories.end() && next->first < piece.end) ++next;
    return {first, split(next, piece.end)};
  }

  absl::Status Race(int earlier, std::string_view did, const Plan::Range& theirs, int step,
                    std::string_view does, const Plan::Range& range, Piece piece) const {
    return Unsafe("race on ", Bytes(range, piece), ": ", Name(earlier), " ", did, " \"",
                  theirs.value, "\" and ", Name(step), " ", does, " \"", range.value,
                  "\", and nothing orders them");
  }

  absl::Status Read(int step, const Plan::Range& range, Piece piece) {
    const BufferKind kind = plan_.buffers[range.buffer].kind;
    const auto [first, last] = Isolate(range.buffer, piece);
    for (auto part = first; part != last; ++part) {
      History& history = part->second;
      const Piece here{part->first, std::next(part)->first};
      if (history.writer == kNobody) {
        if (kind == BufferKind::kTemporary || kind == BufferKind::kOutput) {
          return Unsafe(Name(step), " reads \"", range.value, "\" from ", Bytes(range, here),
                        ", which no earlier step has written");
        }
      } else if (!Ordered(history.writer, step)) {
        return Race(history.writer, "writes", *history.written, step, "reads", range, here);
      } else if (history.written->value != range.value) {
        return Unsafe(Name(step), " reads \"", range.value, "\" from ", Bytes(range, here),
                      ", where ", Name(history.writer), " has written \"", history.written->value,
                      "\"");
      }
      // A step may name one value any number of times.
      if (!history.readers.empty() && history.readers.back().step == step &&
          history.readers.back().range->offset == range.offset) {
        continue;
      }
      const auto followed = std::ranges::remove_if(history.readers, [&](const Reader& reader) {
        return reader.step != step && Ordered(reader.step, step);
      });
      history.readers.erase(followed.begin(), followed.end());
      history.readers.push_back({step, &range});
    }
    return absl::OkStatus();
  }

  absl::Status Write(int step, const Plan::Range& range, Piece piece) {
    const BufferKind kind = plan_.buffers[range.buffer].kind;
    if (kind == BufferKind::kInput || kind == BufferKind::kConstant) {
      return Unsafe(Name(step), " writes \"", range.value, "\" to ", Bytes(range, piece),
                    ", a read-only ", kBufferKindNames[static_cast<int>(kind)]);
    }
    const auto [first, last] = Isolate(range.buffer, piece);
    for (auto part = first; part != last; ++part) {
      const History& history = part->second;
      const Piece here{part->first, std::next(part)->first};
      if (history.writer == step && history.written->value != range.value) {
        return Unsafe(Name(step), " writes both \"", history.written->value, "\" and \"",
                      range.value, "\" to ", Bytes(range, here));
      }
      for (const Reader& reader : history.readers) {
        if (!Ordered(reader.step, step)) {
          return Race(reader.step, "reads", *reader.range, step, "writes", range, here);
        }
        // Working in place is safe element by element, but not at a shift.
        if (reader.step == step && kind == BufferKind::kTemporary &&
            reader.range->offset != range.offset) {
          return Unsafe(Name(step), " writes \"", range.value, "\" over part of its own input \"",
                        reader.range->value, "\", in ", Bytes(range, here));
        }
      }
      if (history.writer != kNobody && !Ordered(history.writer, step)) {
        return Race(history.writer, "writes", *history.written, step, "writes", range, here);
      }
    }
    first->second = {step, &range, {}};
    histories_[range.buffer].erase(std::next(first), last);
    return absl::OkStatus();
  }

  const Plan& plan_;
  const std::vector<FollowedBytes> followed_;  // By buffer.
  std::map<int, Rank> ranks_;
  std::vector<Seat> seats_;  // By step.
  std::vector<int> clocks_;
  std::vector<int> last_on_stream_;
  std::pmr::monotonic_buffer_resource memory_;  // Keeps the histories close together.
  std::pmr::vector<Histories> histories_;       // By buffer.
  std::vector<Piece> pieces_;
  int64_t pieces_left_ = kMaxRepeatedPieces;
};

}  // namespace

absl::Status VerifyOwnRanks(const Plan& plan) {
  BRAID_RETURN_IF_ERROR(Verifier(plan).Run());
  return VerifyRanks(plan);
}

absl::Status Verify(const Plan& plan) {
  BRAID_RETURN_IF_ERROR(VerifyOwnRanks(plan));
  return CheckNoRankIsMissing(plan);
}

}  // namespace braid::engine
