#ifndef BRAID_COMM_HOST_SIGNATURE_H_
#define BRAID_COMM_HOST_SIGNATURE_H_

#include <cstdint>

#include "engine/core/collective.h"
#include "engine/core/status.h"

namespace braid::host {

// What the ranks of one collective must agree on. It travels between processes as bytes.
struct Signature {
  int32_t kind = 0;
  int32_t dtype = 0;
  int32_t reduction = 0;
  int32_t peer = 0;
  int64_t count = 0;
  uint64_t counts_hash = 0;

  static Signature Of(const engine::Collective& collective);

  bool operator==(const Signature&) const = default;
};

// Whether the collective is one that this rank can issue.
absl::Status CheckCollective(const engine::Collective& collective, engine::Share share);

// Whether two ranks that wait for each other have issued the same thing, or a Send and its Recv.
absl::Status CheckMatch(int rank, const Signature& mine, int other, const Signature& theirs);

}  // namespace braid::host

#endif  // BRAID_COMM_HOST_SIGNATURE_H_
