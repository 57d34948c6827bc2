#include "comm/nccl/agreement.h"

namespace braid::nccl {

absl::StatusOr<std::vector<std::string>> Agree(engine::World* world,
                                               const absl::StatusOr<std::string>& mine) {
  if (world == nullptr) {
    if (!mine.ok()) return absl::UnavailableError(mine.status().message());
    return std::vector{*mine};
  }
  std::vector<std::string> all;
  BRAID_RETURN_IF_ERROR(world->Exchange(
      mine.ok() ? absl::StrCat("+", *mine) : absl::StrCat("-", mine.status().message()), all));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    const bool ok = all[rank].starts_with('+');
    all[rank].erase(0, 1);
    if (!ok) return absl::UnavailableError(absl::StrCat("rank ", rank, ": ", all[rank]));
  }
  return all;
}

}  // namespace braid::nccl
