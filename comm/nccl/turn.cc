#include "comm/nccl/turn.h"

#include <chrono>

#include "engine/device/cuda/collective_gate.h"

namespace braid::nccl {

absl::Status Turn::Begin(absl::FunctionRef<absl::Status()> still_wanted) {
  while (true) {
    // Where two groups each hold some processes, the less patient one lets go and the other wins.
    const std::chrono::microseconds patience(1000 + random_() % 8000);
    const bool have_it = cuda::TryBeginTurn(devices_, patience, timeout_);
    const absl::StatusOr<bool> all =
        AllHaveIt(have_it, have_it ? absl::OkStatus() : still_wanted());
    if (all.value_or(false)) return absl::OkStatus();
    if (have_it) End();
    BRAID_RETURN_IF_ERROR(all.status());
  }
}

void Turn::End() { cuda::EndTurn(devices_); }

absl::StatusOr<bool> Turn::AllHaveIt(bool have_it, const absl::Status& wanted) {
  if (world_ == nullptr) {
    BRAID_RETURN_IF_ERROR(wanted);
    return have_it;
  }
  // Empty with the turn, and otherwise a status's code and message.
  std::string mine;
  if (!have_it) mine.append(1, static_cast<char>(wanted.code())).append(wanted.message());
  BRAID_RETURN_IF_ERROR(world_->Exchange(mine, answers_));
  bool all = true;
  for (size_t rank = 0; rank < answers_.size(); ++rank) {
    if (answers_[rank].empty()) continue;
    all = false;
    BRAID_RETURN_IF_ERROR(
        absl::Status(static_cast<absl::StatusCode>(answers_[rank][0]),
                     absl::StrCat("rank ", rank, ": ", answers_[rank].substr(1))));
  }
  return all;
}

}  // namespace braid::nccl
