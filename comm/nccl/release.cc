#include "comm/nccl/release.h"

#include <algorithm>
#include <functional>
#include <future>
#include <thread>
#include <utility>

#include "comm/nccl/pause.h"
#include "engine/device/cuda/collective_gate.h"
#include "engine/device/cuda/handles.h"

namespace braid::nccl {
namespace {

constexpr engine::Timeout kPatience = std::chrono::seconds(10);

// A job owns all that it uses, since it may outlive the call.
using Job = std::function<void()>;

void RunTogether(const std::vector<Job>& jobs, engine::Timeout limit) {
  std::vector<std::pair<std::future<void>, std::thread>> running;
  for (const Job& job : jobs) {
    std::packaged_task<void()> task(job);
    std::future<void> done = task.get_future();
    running.emplace_back(std::move(done), std::thread(std::move(task)));
  }
  const auto deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(limit);
  for (auto& [done, thread] : running) {
    if (done.wait_until(deadline) == std::future_status::ready) {
      thread.join();
    } else {
      thread.detach();
    }
  }
}

void Abort(const NcclApi& api, Handle handle) {
  if (handle.comm == nullptr) return;
  const cuda::DeviceScope scope(handle.device);
  api.abort(handle.comm);
}

void Close(const NcclApi& api, Handle handle, engine::Timeout limit) {
  const cuda::DeviceScope scope(handle.device);
  if (api.Check(api.finalize(handle.comm), "ncclCommFinalize").ok()) {
    for (const Pause pause; pause.waited() < limit; pause()) {
      const absl::StatusOr<bool> ready = api.IsReady(handle.comm);
      if (!ready.ok()) break;
      if (!*ready) continue;
      api.destroy(handle.comm);
      return;
    }
  }
  Abort(api, handle);
}

}  // namespace

// All at once: one abort can wait for a GPU whose kernel spins until another has begun.
void AbortAll(const NcclApi& api, const std::vector<Handle>& handles) {
  std::vector<Job> jobs;
  jobs.reserve(handles.size());
  for (const Handle handle : handles) jobs.emplace_back([=] { Abort(api, handle); });
  RunTogether(jobs, kPatience);
}

// In turn: they have no kernels, and share the job that initializes them, which the first ends.
void AbandonAll(const NcclApi& api, const std::vector<Handle>& handles) {
  const Job job = [=] {
    for (const Handle handle : handles) Abort(api, handle);
  };
  RunTogether({job}, kPatience);
}

void CloseAll(const NcclApi& api, const std::vector<Handle>& handles, engine::Timeout timeout) {
  const cuda::BlockingCallScope blocking;  // NCCL frees memory. It must, even after a timeout.
  const engine::Timeout limit = std::min(timeout, kPatience);
  std::vector<Job> jobs;
  jobs.reserve(handles.size());
  for (const Handle handle : handles) jobs.emplace_back([=] { Close(api, handle, limit); });
  RunTogether(jobs, limit + kPatience);
}

}  // namespace braid::nccl
