#include "engine/device/cpu/cpu_device.h"

#include <cstring>
#include <mutex>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/device/cpu/cpu_stream.h"
#include "engine/device/cpu/worker_pool.h"

namespace braid::engine {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(int index, int threads, std::unique_ptr<CpuKernels> kernels,
            std::unique_ptr<WorkerPool> compute)
      : index_(index),
        threads_(threads),
        kernels_(std::move(kernels)),
        compute_(std::move(compute)) {}

  Place place() const override { return {DeviceKind::kCpu, index_}; }

  DeviceTraits traits() const override {
    return {.interprets_chains = true,
            .computes_halves_in_float32 = true,
            .multiplies_unsigned_bytes = true,
            .commits_memory_lazily = true,
            .merged_weight_bytes = int64_t{2} << 20};
  }

  DeviceRates rates() const override {
    return {.lanes = threads_,
            .flops_per_ns = 60,
            .bytes_per_ns = 30,
            .grain_ns = 4000,
            .launch_ns = 300,
            .fork_ns = 3000,
            .wait_ns = 1000,
            .max_auto_streams = std::min(threads_, 8)};
  }

  bool Supports(const Graph& graph, const Node& node) const override {
    return kernels_->Supports(graph, node);
  }
  KernelOr Prepare(PrepareContext& context) override { return kernels_->Prepare(context); }

  absl::StatusOr<Memory> Allocate(int64_t bytes, MemoryUse /*use*/) override {
    return AllocateLasting(bytes);
  }

  absl::Status Write(std::byte* target, std::span<const std::byte> source) override {
    if (!source.empty()) std::memcpy(target, source.data(), source.size());
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Context>> CreateContext(Role role) override {
    if (role != Role::kCommunication) return std::make_unique<CpuStream>(*compute_);
    // A thread of its own, so that a slow link takes no slot from compute.
    const std::scoped_lock lock(mutex_);
    if (communication_ == nullptr) {
      BRAID_ASSIGN_OR_RETURN(communication_, WorkerPool::Create(1));
    }
    return std::make_unique<CpuStream>(*communication_, CpuStream::kAwaitedElsewhere);
  }

  absl::StatusOr<std::unique_ptr<Context>> CreateUrgentContext(Role role) override {
    if (role == Role::kCommunication) return CreateContext(role);
    return std::make_unique<CpuStream>(*compute_, CpuStream::kUrgent);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent(bool timed) override {
    return std::make_unique<CpuEvent>(timed);
  }

  absl::Status Synchronize(std::span<Context* const> contexts) override {
    WorkerPool::Lender lender;
    compute_->Lend(lender, static_cast<int>(contexts.size()), [&] {
      for (Context* context : contexts) static_cast<CpuStream*>(context)->HandOver(&lender);
    });
    absl::Status status;
    for (Context* context : contexts) status.Update(static_cast<CpuStream*>(context)->TakeStatus());
    return status;
  }

 private:
  const int index_;
  const int threads_;
  const std::unique_ptr<CpuKernels> kernels_;
  const std::unique_ptr<WorkerPool> compute_;
  std::mutex mutex_;
  std::unique_ptr<WorkerPool> communication_;
};

}  // namespace

bool CpuContext::InChunk() { return WorkerPool::InChunk(); }

absl::StatusOr<std::unique_ptr<Device>> CreateCpuDevice(int index, int threads,
                                                        std::unique_ptr<CpuKernels> kernels) {
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<WorkerPool> compute, WorkerPool::Create(threads));
  return std::make_unique<CpuDevice>(index, threads, std::move(kernels), std::move(compute));
}

}  // namespace braid::engine
