#include "kernels/cuda/rehearsal.h"

#include <mutex>
#include <unordered_map>

#include "engine/device/cuda/error.h"

namespace braid::cuda {
namespace {

constexpr size_t kSandboxBytes = size_t{1} << 20;

// The memory stays, because freeing it would wait for the whole GPU.
struct Rehearsals {
  std::mutex mutex;
  engine::Memory memory;
  Stream stream;
  std::unordered_map<std::string, bool> verdicts;
};

}  // namespace

absl::StatusOr<bool> RehearseOnce(const CudaDevice& device, const std::string& key,
                                  absl::FunctionRef<absl::StatusOr<bool>(const Sandbox&)> trial) {
  auto& own = device.Shared<Rehearsals>();
  const std::scoped_lock lock(own.mutex);
  if (const auto found = own.verdicts.find(key); found != own.verdicts.end()) return found->second;
  if (own.stream == nullptr) {
    BRAID_ASSIGN_OR_RETURN(own.memory, AllocateOnDevice(device.place().index, kSandboxBytes));
    BRAID_ASSIGN_OR_RETURN(own.stream, CreateStream(device.place().index, engine::Role::kCompute));
  }
  const Sandbox sandbox{own.stream.get(), {own.memory.get(), kSandboxBytes}};
  BRAID_RETURN_IF_ERROR(Check(
      cudaMemsetAsync(sandbox.memory.data(), 0, kSandboxBytes, sandbox.stream), "cudaMemsetAsync"));
  absl::StatusOr<bool> verdict = trial(sandbox);
  BRAID_RETURN_IF_ERROR(Check(cudaStreamSynchronize(sandbox.stream), "cudaStreamSynchronize"));
  if (verdict.ok()) own.verdicts.emplace(key, *verdict);
  return verdict;
}

}  // namespace braid::cuda
