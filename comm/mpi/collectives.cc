// Every collective is a pipeline of rounds. In each, a rank trades one message with every peer that
// takes part: the next piece of what it has for that peer, which may be empty. So ranks that
// disagree find out from the first message, and no count is too large.
//
// A large AllReduce is a ReduceScatter in the first lane, whose results an AllGather in the second
// hands on piece by piece. A rank then sends as many bytes as in a ring, but each element is summed
// in one place and in rank order.

#include "comm/mpi/collectives.h"

#include <algorithm>

#include "comm/host/reduce.h"

namespace braid::mpi {
namespace {

using engine::Collective;

// Up to here a second trip costs more than sending everything to everyone.
constexpr int64_t kSmallBytes = 8 << 10;

// In bytes.
struct Range {
  int64_t begin = 0;
  int64_t size = 0;
};

class Pipeline {
 public:
  Pipeline(Links& links, const Collective& collective, const std::byte* in, std::byte* out,
           std::span<const std::byte*> sources)
      : links_(links), collective_(collective), in_(in), out_(out), sources_(sources) {}

  absl::Status Run() {
    for (int64_t round = 0; round < Links::kWindow; ++round) {
      BRAID_RETURN_IF_ERROR(Expect(0, round));
      if (sliced_) BRAID_RETURN_IF_ERROR(Expect(1, round));
    }
    while (true) {
      BRAID_RETURN_IF_ERROR(links_.failure());
      if (sent_ < rounds_ && CanSend(0, sent_)) {
        BRAID_RETURN_IF_ERROR(Send(sent_++));
        continue;
      }
      if (taken_ == 0) BRAID_RETURN_IF_ERROR(CheckSignatures());
      // In place, a piece must have been sent before it is overwritten.
      if (taken_ < sent_ && Arrived(0, taken_) && (!sliced_ || CanSend(1, taken_))) {
        BRAID_RETURN_IF_ERROR(Take(taken_++));
      } else if (sliced_ && gathered_ < taken_ && Arrived(1, gathered_)) {
        BRAID_RETURN_IF_ERROR(Gather(gathered_++));
      } else if ((sliced_ ? gathered_ : taken_) == rounds_ && Flushed()) {
        return absl::OkStatus();
      } else {
        BRAID_RETURN_IF_ERROR(links_.Wait());
      }
    }
  }

 private:
  bool IsPeer(int rank) const {
    return collective_.is_pairwise() ? rank == collective_.peer : rank != me_;
  }

  Range SliceOf(int rank) const {
    const host::Slice slice = host::SliceOf(collective_.count, {rank, ranks_});
    return {slice.begin * element_, slice.count * element_};
  }

  // The part of rank `from`'s input that goes to rank `to`.
  Range Given(int from, int to) const {
    switch (collective_.kind) {
      case Collective::kAllReduce:
        return sliced_ ? SliceOf(to) : Range{0, bytes_};
      case Collective::kReduceScatter:
      case Collective::kAllToAll:
        return {to * bytes_, bytes_};
      case Collective::kAllGather:
        return {0, collective_.counts[from] * element_};
      case Collective::kSend:
        return {0, from == me_ && to != me_ ? bytes_ : 0};
      case Collective::kBroadcast:
      case Collective::kRecv:
        return {0, from == collective_.peer ? bytes_ : 0};
    }
    return {};
  }

  int64_t CountRounds() const {
    int64_t longest = sliced_ ? SliceOf(0).size : bytes_;
    if (collective_.kind == Collective::kAllGather) {
      longest = std::ranges::max(collective_.counts) * element_;
    }
    return (longest + links_.capacity() - 1) / links_.capacity();
  }

  Range Piece(Range whole, int64_t round) const {
    const int64_t done = std::min(whole.size, round * links_.capacity());
    return {whole.begin + done, std::min(links_.capacity(), whole.size - done)};
  }

  template <class Test>
  bool AllPeers(const Test& test) const {
    for (int rank = 0; rank < ranks_; ++rank) {
      if (IsPeer(rank) && !test(rank)) return false;
    }
    return true;
  }

  // Each rank starts with another peer, so that they do not all queue at the same one.
  template <class Work>
  absl::Status ForPeers(const Work& work) const {
    for (int step = 1; step < ranks_; ++step) {
      const int rank = (me_ + step) % ranks_;
      if (IsPeer(rank)) BRAID_RETURN_IF_ERROR(work(rank));
    }
    return absl::OkStatus();
  }

  bool CanSend(int lane, int64_t round) const {
    return AllPeers([&](int peer) { return !links_.Sending({peer, lane, round}); });
  }

  bool Arrived(int lane, int64_t round) const {
    return AllPeers([&](int peer) { return links_.Arrived({peer, lane, round}); });
  }

  // Nothing drives MPI between collectives, so a send that is left pending would hold the peer up.
  bool Flushed() const {
    for (int round = 0; round < Links::kWindow; ++round) {
      if (!CanSend(0, round) || !CanSend(1, round)) return false;
    }
    return true;
  }

  absl::Status Expect(int lane, int64_t round) {
    if (round >= rounds_) return absl::OkStatus();
    return ForPeers([&](int peer) { return links_.Expect({peer, lane, round}); });
  }

  absl::Status CheckSignatures() const {
    return ForPeers([&](int peer) {
      if (!links_.Arrived({peer, 0, 0})) return absl::OkStatus();
      return host::CheckMatch(me_, signature_, peer, links_.signature({peer, 0, 0}));
    });
  }

  absl::Status Send(int64_t round) {
    return ForPeers([&](int peer) {
      const Range piece = Piece(Given(me_, peer), round);
      return links_.Send({peer, 0, round}, signature_, std::span(in_ + piece.begin, piece.size));
    });
  }

  absl::Status Take(int64_t round) {
    const Range mine = Piece(Given(me_, me_), round);
    for (int rank = 0; rank < ranks_; ++rank) {
      sources_[rank] = rank == me_ ? in_ + mine.begin : links_.data({rank, 0, round});
    }
    if (!collective_.reduces()) {
      Place(round);
      return Expect(0, round + Links::kWindow);
    }
    std::byte* result = out_ + (sliced_ ? mine.begin : round * links_.capacity());
    host::Reduce(collective_.dtype, collective_.reduction, sources_, result, mine.size / element_);
    BRAID_RETURN_IF_ERROR(Expect(0, round + Links::kWindow));
    if (!sliced_) return absl::OkStatus();
    return ForPeers([&](int peer) {
      return links_.Send({peer, 1, round}, signature_, std::span(result, mine.size));
    });
  }

  // Without a reduction, the output is what the ranks give, end to end.
  void Place(int64_t round) {
    if (out_ == nullptr) return;
    int64_t begin = 0;
    for (int rank = 0; rank < ranks_; ++rank) {
      const int64_t size = Given(rank, me_).size;
      const Range piece = Piece({begin, size}, round);
      if (sources_[rank] != out_ + piece.begin) {
        std::copy_n(sources_[rank], piece.size, out_ + piece.begin);
      }
      begin += size;
    }
  }

  absl::Status Gather(int64_t round) {
    for (int rank = 0; rank < ranks_; ++rank) {
      if (rank == me_) continue;
      const Range piece = Piece(SliceOf(rank), round);
      std::copy_n(links_.data({rank, 1, round}), piece.size, out_ + piece.begin);
    }
    return Expect(1, round + Links::kWindow);
  }

  Links& links_;
  const Collective& collective_;
  const std::byte* const in_;
  std::byte* const out_;
  const std::span<const std::byte*> sources_;

  const int me_ = links_.share().rank;
  const int ranks_ = links_.share().ranks;
  const host::Signature signature_ = host::Signature::Of(collective_);
  const int64_t element_ = DTypeSize(collective_.dtype);
  const int64_t bytes_ = collective_.count * element_;
  // Between two ranks, slicing saves no byte.
  const bool sliced_ =
      collective_.kind == Collective::kAllReduce && ranks_ > 2 && bytes_ > kSmallBytes;
  const int64_t rounds_ = CountRounds();

  // The rounds that have passed each stage.
  int64_t sent_ = 0;
  int64_t taken_ = 0;
  int64_t gathered_ = 0;
};

}  // namespace

absl::Status RunCollective(Links& links, const Collective& collective, const std::byte* in,
                           std::byte* out, std::span<const std::byte*> sources) {
  BRAID_RETURN_IF_ERROR(host::CheckCollective(collective, links.share()));
  links.Begin(static_cast<int64_t>(engine::BusBytes(collective, links.share().ranks)));
  BRAID_RETURN_IF_ERROR(Pipeline(links, collective, in, out, sources).Run());
  links.End();
  return absl::OkStatus();
}

}  // namespace braid::mpi
