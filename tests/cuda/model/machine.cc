#include "tests/cuda/model/machine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "engine/device/cuda/handle_pool.h"
#include "tests/cuda/model/model.h"

namespace braid::cuda::model {
namespace {

// What cudaMalloc promises.
constexpr int64_t kAlignment = 256;
// Ends a test that would hang.
constexpr std::chrono::minutes kLongestWait{6};

thread_local int64_t blocking_calls = 0;

bool IsRunnable(const CUstream_st& stream) {
  if (stream.queue.empty()) return false;
  const Mark& awaited = stream.queue.front().awaited;
  return awaited == nullptr || awaited->has_value();
}

}  // namespace

Machine& Machine::Get() {
  static absl::NoDestructor<Machine> machine;
  return *machine;
}

ThreadState& ThreadState::Get() {
  thread_local ThreadState state;
  return state;
}

int Machine::CurrentDevice() {
  return ThreadState::Get().context.value_or(ThreadState::Get().default_device);
}

void Machine::BindContext(int device) {
  ++calls["context of cuda:" + std::to_string(device)];
  ThreadState::Get().context = device;
}

Machine::Machine()
    : memory_(static_cast<std::byte*>(mmap(nullptr, kMemoryBytes, PROT_NONE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  CHECK(memory_ != MAP_FAILED);
}

int Machine::Enter(std::string_view function) {
  ++calls[std::string(function)];
  if (function.starts_with("cuda") && function != "cudaSetDevice" && !ThreadState::Get().context) {
    BindContext(CurrentDevice());
  }
  const auto failure = failures.extract(std::string(function));
  if (!failure.empty()) return failure.mapped();
  // Objects can still be released, so that tests see leaks.
  const bool releases = function.ends_with("Destroy") || function.starts_with("cudaFree");
  return lost && function.starts_with("cuda") && !releases ? cudaErrorLaunchFailure : 0;
}

bool Machine::Require(bool holds, std::string_view rule) {
  if (!holds) violations.emplace_back(rule);
  return holds;
}

bool Machine::IsLive(cudaStream_t stream) {
  return Require(std::ranges::count(streams, stream) == 1, "no such stream");
}

bool Machine::IsLive(cudaEvent_t event) { return Require(events.contains(event), "no such event"); }

void Machine::Enqueue(cudaStream_t stream, std::function<void()> run) {
  if (lost) return;
  if (stream->capture == nullptr) return stream->queue.push_back({.run = std::move(run)});
  std::vector<Node>& nodes = stream->capture->nodes;
  nodes.push_back({std::move(run), std::exchange(stream->frontier, {nodes.size()})});
}

bool Machine::MayBlock() {
  ++blocking_calls;
  const cudaStreamCaptureMode mode = ThreadState::Get().mode;
  if (mode == cudaStreamCaptureModeRelaxed) return true;
  for (cudaStream_t stream : streams) {
    if (stream->capture == nullptr) continue;
    const bool own = stream->capture->thread == std::this_thread::get_id();
    if (!own && !(stream->capture->global && mode == cudaStreamCaptureModeGlobal)) continue;
    stream->capture->invalid = true;
    return Require(false, own ? "a capturing thread made a call that can block"
                              : "a call that can block met another thread's global capture");
  }
  return true;
}

void Machine::SynchronizeDevice() {
  ++blocking_calls;
  for (cudaStream_t stream : streams) {
    if (stream->capture == nullptr || stream->device != CurrentDevice()) continue;
    stream->capture->invalid = true;
    Require(false, "a device was synchronized during a capture");
  }
  Drain(nullptr);
}

cudaError_t& LastError() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

template <class Access>
void Machine::WithExposed(int64_t begin, int64_t end, Access access) {
  begin -= begin % getpagesize();
  CHECK_EQ(mprotect(memory_ + begin, end - begin, PROT_READ | PROT_WRITE), 0);
  access();
  CHECK_EQ(mprotect(memory_ + begin, end - begin, PROT_NONE), 0);
}

std::byte* Machine::Allocate(int64_t bytes, int device) {
  // First fit, with a gap after each block so that an overrun lands in none.
  int64_t offset = 0;
  for (const auto& [start, allocation] : allocations) {
    if (allocation.pinned) continue;
    if (offset + bytes < start - memory_) break;
    offset = (start - memory_ + allocation.bytes) / kAlignment * kAlignment + kAlignment;
  }
  if (bytes > kMemoryBytes - offset) return nullptr;
  WithExposed(offset, offset + bytes, [&] { std::memset(memory_ + offset, 0xFF, bytes); });
  allocations[memory_ + offset] = {.bytes = bytes, .device = device};
  return memory_ + offset;
}

int64_t Machine::FreeBytes() const {
  int64_t bytes = kMemoryBytes;
  for (const auto& [start, allocation] : allocations) {
    if (!allocation.pinned) bytes -= allocation.bytes;
  }
  return bytes;
}

const Allocation* Machine::Find(const void* start, int64_t bytes) const {
  const auto* first = static_cast<const std::byte*>(start);
  const auto next = allocations.upper_bound(first);
  if (next == allocations.begin()) return nullptr;
  const auto& [base, allocation] = *std::prev(next);
  return first - base + bytes <= allocation.bytes ? &allocation : nullptr;
}

bool Machine::InDeviceMemory(const void* address) const {
  return address >= memory_ && address < memory_ + kMemoryBytes;
}

bool Machine::Reaches(int device, const void* start, int64_t bytes) const {
  const Allocation* allocation = Find(start, bytes);
  return allocation != nullptr && (allocation->pinned || allocation->device == device);
}

bool Machine::Drain(cudaStream_t stream) {
  const auto drained = [&] {
    return std::ranges::none_of(streams, [&](cudaStream_t candidate) {
      return !candidate->queue.empty() && (stream == nullptr || candidate == stream);
    });
  };
  bool kept_rules = true;
  while (true) {
    const size_t earlier_violations = violations.size();
    Advance(drained);
    kept_rules = kept_rules && violations.size() == earlier_violations;
    if (drained()) return kept_rules;
    CHECK(progress.wait_for(mutex, kLongestWait) == std::cv_status::no_timeout)
        << "a collective waits for a rank that never comes, and nothing aborts it";
  }
}

void Machine::AwaitCollectives() {
  if (queued_nccl_kernels == 0) return;
  ++calls["wait behind a collective"];
  Drain(nullptr);
}

void Machine::Advance(const std::function<bool()>& enough) {
  if (enough() || std::ranges::none_of(streams, [](cudaStream_t s) { return IsRunnable(*s); })) {
    return;
  }
  int64_t used = 0;
  for (const auto& [start, allocation] : allocations) {
    if (!allocation.pinned) used = start - memory_ + allocation.bytes;
  }
  WithExposed(0, used, [&] { RunUntil(enough); });
  progress.notify_all();
}

void Machine::RunUntil(const std::function<bool()>& enough) {
  while (!enough()) {
    std::vector<cudaStream_t> runnable;
    std::ranges::copy_if(streams, std::back_inserter(runnable),
                         [](cudaStream_t candidate) { return IsRunnable(*candidate); });
    if (runnable.empty()) break;
    // Long bursts let one stream get far ahead, which is what exposes a missing wait.
    CUstream_st& chosen = *runnable[random() % runnable.size()];
    for (int burst = 1 << random() % 8; burst > 0 && IsRunnable(chosen); --burst) {
      ++ticks;
      if (chosen.queue.front().run) chosen.queue.front().run();
      chosen.queue.pop_front();
    }
  }
}

void Reset(uint64_t seed) {
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  machine.random.seed(seed);
  machine.calls.clear();
  machine.failures.clear();
  machine.lost = false;
  machine.cudnn_compiles = true;
  machine.cudnn_negates_attention = false;
}

void WithholdCompiledEngines() {
  const std::scoped_lock lock(Machine::Get().mutex);
  Machine::Get().cudnn_compiles = false;
}

void NegateCudnnAttention() {
  const std::scoped_lock lock(Machine::Get().mutex);
  Machine::Get().cudnn_negates_attention = true;
}

void LoseDevices() {
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  machine.lost = true;
  for (cudaStream_t stream : machine.streams) stream->queue.clear();
  machine.progress.notify_all();
}

int64_t BlockingCallsOfThisThread() { return blocking_calls; }

std::vector<std::string> TakeViolations() {
  const std::scoped_lock lock(Machine::Get().mutex);
  return std::exchange(Machine::Get().violations, {});
}

void FailNext(std::string_view function, int error) {
  const std::scoped_lock lock(Machine::Get().mutex);
  Machine::Get().failures[std::string(function)] = error;
}

int64_t Calls(std::string_view function) {
  const std::scoped_lock lock(Machine::Get().mutex);
  return Machine::Get().calls[std::string(function)];
}

int64_t Queued() {
  const std::scoped_lock lock(Machine::Get().mutex);
  int64_t count = 0;
  for (cudaStream_t stream : Machine::Get().streams) count += std::ssize(stream->queue);
  return count;
}

int64_t LiveObjects() {
  DestroyIdleHandles();
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  return machine.allocations.size() + machine.streams.size() + machine.events.size() +
         machine.cublas_handles.size() + machine.other_objects.size();
}

}  // namespace braid::cuda::model
