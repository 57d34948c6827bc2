// The state behind the stand-in's functions.

#ifndef BRAID_TESTS_CUDA_MODEL_MACHINE_H_
#define BRAID_TESTS_CUDA_MODEL_MACHINE_H_

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace braid::cuda::model {

// One record of an event: the tick at which its stream reached it, if it has.
using Mark = std::shared_ptr<std::optional<int64_t>>;

struct Work {
  Mark awaited = {};
  std::function<void()> run = {};
};

struct Allocation {
  int64_t bytes = 0;
  int device = 0;
  bool pinned = false;  // Host memory, which every device can reach.
};

struct Capture;

// Returns the work of one launch, with the parameters copied.
using Entry = std::function<void()> (*)(void** parameters, int64_t warps, int device);

}  // namespace braid::cuda::model

// The types that the runtime's handles point to.
struct CUstream_st {
  int device = 0;
  unsigned flags = 0;
  int priority = 0;
  std::deque<braid::cuda::model::Work> queue = {};
  // While the stream is being captured: the nodes that its next one follows.
  std::shared_ptr<braid::cuda::model::Capture> capture = {};
  std::set<size_t> frontier = {};
};

struct CUevent_st {
  int device = 0;
  bool timed = false;
  braid::cuda::model::Mark latest = {};
  // If the latest record was captured: the nodes that it stands for.
  std::shared_ptr<braid::cuda::model::Capture> capture = {};
  std::set<size_t> frontier = {};
  bool queried = false;  // Since the latest record.
};

namespace braid::cuda::model {

struct Node {
  std::function<void()> run;
  std::set<size_t> follows;  // Earlier nodes.
};

struct Capture {
  cudaStream_t origin = nullptr;
  std::thread::id thread;
  bool global = false;
  std::vector<Node> nodes = {};
  bool invalid = false;
  bool ended = false;
};

// What the runtime and the driver keep for each thread.
struct ThreadState {
  static ThreadState& Get();

  std::optional<int> context;  // The device whose primary context is bound.
  int default_device = 0;      // Whose context a call of the runtime binds if there is none.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
};

// Everything needs `mutex`, which is also held while queued work runs.
class Machine {
 public:
  static Machine& Get();
  static int CurrentDevice();  // Of the calling thread.

  Machine();

  // Counts a call, and returns the error that a test asked for, or 0.
  int Enter(std::string_view function);
  // Notes a violation unless `holds`, and returns `holds`.
  bool Require(bool holds, std::string_view rule);

  // The default stream is refused too: nothing orders it with the non-blocking ones.
  bool IsLive(cudaStream_t stream);
  bool IsLive(cudaEvent_t event);

  // Queues work on a stream, or adds it to the stream's capture. So it may run any number of times.
  void Enqueue(cudaStream_t stream, std::function<void()> run);
  // For a call that can block the host. It is a violation, and false, if a capture forbids this
  // thread that.
  bool MayBlock();
  // For a call that synchronizes the current device. It is a violation if any thread is capturing
  // there, whatever the modes, and spoils that capture.
  void SynchronizeDevice();
  // Binds a device's context to the calling thread. On a GPU that makes it, if need be.
  void BindContext(int device);

  // Null when the memory has run out.
  std::byte* Allocate(int64_t bytes, int device);
  int64_t FreeBytes() const;
  // The allocation that holds all these bytes, if any.
  const Allocation* Find(const void* start, int64_t bytes) const;
  bool InDeviceMemory(const void* address) const;
  // Whether a kernel on `device` may access these bytes.
  bool Reaches(int device, const void* start, int64_t bytes) const;

  // Runs queued work until `stream` is empty, or all are if it is null. False if that broke a rule.
  // Where a collective waits for another thread's call, so does this, without the mutex.
  bool Drain(cudaStream_t stream);
  // Runs queued work until `enough`, or until all that is left waits.
  void Advance(const std::function<bool()>& enough);
  // For an allocation or a free, which can wait for other GPUs' collectives. One that has to counts
  // as a call of "wait behind a collective".
  void AwaitCollectives();

  std::mutex mutex;
  std::condition_variable_any progress;  // Work that waited may be able to run.
  std::mt19937_64 random;
  int64_t ticks = 0;
  std::map<const std::byte*, Allocation> allocations;
  std::vector<cudaStream_t> streams;  // In the order made, so that a seed repeats.
  std::set<cudaEvent_t> events;
  std::set<const void*> cublas_handles;
  std::set<const void*> other_objects;  // Any that a test should see leak.
  bool lost = false;
  bool cudnn_compiles = true;
  bool cudnn_negates_attention = false;
  int64_t queued_nccl_kernels = 0;
  std::map<int, int> running_nccl_kernels;  // By device.
  std::map<std::string, int64_t, std::less<>> calls;
  std::map<std::string, int, std::less<>> failures;
  std::vector<std::string> violations;

 private:
  // Calls `access` while the host may touch these offsets of device memory.
  template <class Access>
  void WithExposed(int64_t begin, int64_t end, Access access);
  void RunUntil(const std::function<bool()>& enough);

  std::byte* memory_;
};

// The calling thread's result of cudaGetLastError.
cudaError_t& LastError();

// Runs the `body(machine)` of a runtime function, unless a test has asked for a failure.
template <class Body>
cudaError_t Call(std::string_view function, Body body) {
  Machine& machine = Machine::Get();
  const std::scoped_lock lock(machine.mutex);
  auto error = static_cast<cudaError_t>(machine.Enter(function));
  if (error == cudaSuccess) error = body(machine);

  if (error != cudaSuccess) LastError() = error;
  return error;
}

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_MACHINE_H_
