#include "kernels/cuda/eigen/stream.h"

#include "absl/log/check.h"
#include "engine/device/cuda/error.h"
#include "kernels/portable/index.h"

namespace braid::cuda {
namespace {

int64_t Padded(int64_t bytes) { return portable::RoundUp(bytes, engine::kScratchAlignment); }

}  // namespace

int64_t EigenStream::ScratchBytes(std::initializer_list<int64_t> temporaries) {
  int64_t total = Padded(Eigen::kGpuScratchSize) + Padded(sizeof(unsigned));
  for (int64_t bytes : temporaries) total += Padded(bytes);
  return total;
}

void EigenStream::Bind(cudaStream_t stream, std::span<std::byte> scratch) {
  stream_ = stream;
  unused_ = scratch;
  scratchpad_ = nullptr;
  semaphore_ = nullptr;
  status_ = absl::OkStatus();
  // A launch's failure shows only as the thread's last error, so an older one must not be there.
  // One that has broken the device comes back by itself.
  static_cast<void>(cudaGetLastError());
}

absl::Status EigenStream::Finish() {
  status_.Update(Check(cudaGetLastError(), "a launch of Eigen's"));
  return status_;
}

void* EigenStream::allocate(size_t bytes) const {
  const size_t padded = Padded(static_cast<int64_t>(bytes));
  CHECK_LE(padded, unused_.size()) << "Eigen needs more scratch than the kernel declared";
  void* piece = unused_.data();
  unused_ = unused_.subspan(padded);
  return piece;
}

void* EigenStream::scratchpad() const {
  if (scratchpad_ == nullptr) scratchpad_ = allocate(Eigen::kGpuScratchSize);
  return scratchpad_;
}

unsigned* EigenStream::semaphore() const {
  if (semaphore_ == nullptr) {
    semaphore_ = static_cast<unsigned*>(allocate(sizeof(unsigned)));
    // Scratch holds garbage whenever a step starts, in a replay too.
    status_.Update(
        Check(cudaMemsetAsync(semaphore_, 0, sizeof(unsigned), stream_), "cudaMemsetAsync"));
  }
  return semaphore_;
}

}  // namespace braid::cuda
