#include "comm/host/signature.h"

#include <algorithm>
#include <numeric>
#include <string>

namespace braid::host {
namespace {

using engine::Collective;
using engine::Invalid;

bool HasPeer(const Collective& collective) {
  return collective.is_pairwise() || collective.kind == Collective::kBroadcast;
}

std::string Describe(const Signature& signature) {
  const Collective collective = {.kind = static_cast<Collective::Kind>(signature.kind)};
  std::string text(engine::kCollectiveNames[signature.kind]);
  if (collective.reduces())
    absl::StrAppend(&text, " (", engine::kReductionNames[signature.reduction], ")");
  absl::StrAppend(&text, " of ", signature.count, " ",
                  DTypeName(static_cast<DType>(signature.dtype)));
  if (HasPeer(collective)) {
    absl::StrAppend(&text, collective.kind == Collective::kSend ? " to" : " from", " rank ",
                    signature.peer);
  }
  return text;
}

}  // namespace

Signature Signature::Of(const Collective& collective) {
  Signature signature = {
      .kind = collective.kind, .dtype = collective.dtype, .count = collective.count};
  if (collective.reduces()) signature.reduction = static_cast<int32_t>(collective.reduction);
  if (HasPeer(collective)) signature.peer = collective.peer;
  if (collective.kind == Collective::kAllGather) {
    // abseil's hashes differ from process to process.
    for (int64_t count : collective.counts) {
      signature.counts_hash = (signature.counts_hash + count) * 0x9E3779B97F4A7C15;
    }
  }
  return signature;
}

absl::Status CheckCollective(const Collective& collective, engine::Share share) {
  const DType dtype = collective.dtype;
  if (collective.count <= 0) return Invalid("a collective needs at least one element");
  if (collective.reduces() && (dtype == kBool || dtype == kInt16 || dtype == kUInt16)) {
    return Invalid("ranks cannot reduce ", DTypeName(dtype));
  }
  if (HasPeer(collective) && (collective.peer < 0 || collective.peer >= share.ranks)) {
    return Invalid("there is no rank ", collective.peer, " among ", share.ranks);
  }
  if (collective.is_pairwise() && collective.peer == share.rank) {
    return Invalid("rank ", share.rank, " cannot be its own peer");
  }
  const std::vector<int64_t>& counts = collective.counts;
  if (collective.kind == Collective::kAllGather &&
      (std::ssize(counts) != share.ranks || std::ranges::min(counts) < 0 ||
       std::reduce(counts.begin(), counts.end()) != collective.count)) {
    return Invalid("AllGather needs ", share.ranks, " counts that add up to ", collective.count);
  }
  return absl::OkStatus();
}

absl::Status CheckMatch(int rank, const Signature& mine, int other, const Signature& theirs) {
  Signature expected = mine;
  if (mine.kind == Collective::kSend || mine.kind == Collective::kRecv) {
    expected.kind = mine.kind == Collective::kSend ? Collective::kRecv : Collective::kSend;
    expected.peer = rank;
  }
  if (theirs == expected) return absl::OkStatus();
  if (other < rank) return CheckMatch(other, theirs, rank, mine);
  const bool only_shares = Describe(mine) == Describe(theirs);
  return absl::FailedPreconditionError(absl::StrCat(
      "the ranks issued different collectives: rank ", rank, " ", Describe(mine), ", but rank ",
      other, " ", Describe(theirs), only_shares ? " in other shares" : ""));
}

}  // namespace braid::host
