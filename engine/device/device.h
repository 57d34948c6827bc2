// What a back end implements. Back ends only execute: every decision is made in portable code.

#ifndef BRAID_ENGINE_DEVICE_DEVICE_H_
#define BRAID_ENGINE_DEVICE_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/place.h"
#include "engine/core/status.h"
#include "engine/device/kernel.h"

namespace braid::engine {

// Owns device memory, which must not be in use when the last copy of the handle goes. Events,
// contexts, kernels and recordings go before their device does; memory need not.
using Memory = std::shared_ptr<std::byte>;

enum class MemoryUse {
  kArena,       // Temporaries, whose bytes are reused within a run.
  kPersistent,  // Constants and state.
  kShared,      // Pinned host memory, which kernels can also access through the same pointer.
};

// A point in a stream that other streams can wait for.
class Event {
 public:
  virtual ~Event() = default;

  // For timed events of one device, once both have completed.
  virtual absl::StatusOr<double> MicrosecondsSince(const Event& earlier) const = 0;
};

// One stream, with the library handles and workspaces bound to it. Work runs in the order that it
// was queued. One thread at a time may call a context, and each call returns once its work is
// queued. Arguments must live until Device::Synchronize has returned.
class Context {
 public:
  virtual ~Context() = default;

  virtual absl::Status Launch(const Kernel& kernel, const LaunchArgs& args) = 0;

  // The event completes once all work queued here so far has. On a CPU it may be recorded again
  // only after that, and after every wait for it.
  virtual absl::Status Record(Event& event) = 0;

  // Later work waits for the event's latest record. An event never recorded orders nothing.
  virtual absl::Status Wait(Event& event) = 0;

  // A stream may hold queued work back, to hand it over in one piece. This lets it start.
  virtual void Flush() {}

  // The vendor's handle of the stream, for kernels of the user's. Null on a CPU.
  virtual void* native_stream() const { return nullptr; }

  // Tell the vendor's profiler which step this thread enqueues between them.
  virtual void BeginRange(const std::string& /*label*/) {}
  virtual void EndRange() {}
};

// Work of several streams that was captured once, with its arguments, to be launched as a whole.
class Recording {
 public:
  virtual ~Recording() = default;

  // Queues all of the work on one context.
  virtual absl::Status Replay(Context& context) const = 0;
};

// What a pointer is to a device.
enum class PointerKind { kPageable, kPinned, kOnThisDevice, kOnAnotherDevice };

// What a device offers when it has memory and streams of its own, which its users also see.
class Accelerator {
 public:
  virtual PointerKind Classify(const void* pointer) const = 0;

  // Context's Record and Wait, for a stream of the caller's.
  virtual absl::Status RecordOn(void* stream, Event& event) = 0;
  virtual absl::Status WaitOn(void* stream, Event& event) = 0;

  // Records, and does not run, what `enqueue` queues on `origin` and on contexts that wait for it.
  // `origin` must in turn wait for those. Afterwards nothing may wait for an event that was
  // recorded meanwhile, until it is recorded again. The contexts are usable after a failure.
  virtual absl::StatusOr<std::unique_ptr<Recording>> Capture(
      Context& origin, absl::FunctionRef<absl::Status()> enqueue) = 0;

 protected:
  ~Accelerator() = default;
};

// The rates that the scheduler assumes. They are fixed, never measured, so plans repeat.
struct DeviceRates {
  int lanes = 1;                   // Shares of the device that can work on different steps at once.
  double flops_per_ns = 1;         // Of one lane.
  double bytes_per_ns = 1;         // Of one lane.
  double grain_ns = 1;             // The least work that is worth another lane within a step.
  double launch_ns = 0;            // Paid by every step.
  double fork_ns = 0;              // Paid by a step that uses several lanes.
  double wait_ns = 0;              // Paid by a step that waits for another stream.
  int max_auto_streams = 1;        // The most streams that are worth trying.
  double link_bytes_per_ns = 10;   // To other ranks, in each direction.
  double link_latency_ns = 10000;  // Paid by every collective.

  // Of one lane, in matmuls, convolutions and attention, by element type. 0 means `flops_per_ns`.
  double matmul16_flops_per_ns = 0;  // float16 and bfloat16.
  double matmul32_flops_per_ns = 0;
  double matmul64_flops_per_ns = 0;
};

// What the rewrites must know of a device that is not about one node.
struct DeviceTraits {
  // If not, inputs and outputs travel through Upload and Download steps on a copy stream.
  bool shares_host_memory = true;
  // It runs a FusedPointwise one step after another, over blocks of elements, and so would lose by
  // computing a step that is smaller than the result again for each element. Its chains also
  // quantize and dequantize, by one scale.
  bool interprets_chains = false;
  // It is fast only in float32, so 16-bit models are widened, weights and all.
  bool computes_halves_in_float32 = false;
  // Its 8-bit kernels would first copy signed activations to make them unsigned.
  bool multiplies_unsigned_bytes = false;
  // A large allocation takes memory only where it is touched.
  bool commits_memory_lazily = false;
  // A 16-bit SessionOptions::precision needs Casts in the graph. If not, the kernels round their
  // own operands to DeviceOptions::operand_type.
  bool needs_narrowed_operands = false;
  // Matmuls of one value merge while their weights have at most these bytes together. Merging
  // copies the weights, which pays while a call's own cost is a share of the matmul's.
  int64_t merged_weight_bytes = 0;
};

// One place, for a session and any that share with it. Every method may be called from any thread.
class Device {
 public:
  virtual ~Device() = default;

  virtual Place place() const = 0;
  virtual DeviceRates rates() const = 0;
  virtual DeviceTraits traits() const = 0;
  bool shares_host_memory() const { return traits().shares_host_memory; }
  // Null if the device shares host memory.
  virtual Accelerator* accelerator() { return nullptr; }

  // Whether the device takes the node whole. The node need not be in the graph, but its values are,
  // and it has all its attributes. Extents may be symbols and ranks unknown: a yes must hold for
  // whatever they turn out to be, and a no gets the node decomposed or leaves a fusion unmade. An
  // operator that has no other form gets a yes if there is a kernel for some element type.
  virtual bool Supports(const Graph& graph, const Node& node) const = 0;
  virtual KernelOr Prepare(PrepareContext& context) = 0;

  // Uninitialized, and aligned to kScratchAlignment. Running out is kResourceExhausted.
  virtual absl::StatusOr<Memory> Allocate(int64_t bytes, MemoryUse use) = 0;
  // Copies host bytes into device memory. On return every stream can see them.
  virtual absl::Status Write(std::byte* target, std::span<const std::byte> source) = 0;

  virtual absl::StatusOr<std::unique_ptr<Context>> CreateContext(Role role) = 0;
  // Its work goes ahead of that of the other contexts.
  virtual absl::StatusOr<std::unique_ptr<Context>> CreateUrgentContext(Role role) {
    return CreateContext(role);
  }
  virtual absl::StatusOr<std::unique_ptr<Event>> CreateEvent(bool timed) = 0;

  // Flushes the contexts and returns once all of them have drained, even after a failure. The
  // calling thread may be put to work meanwhile. Reports the first failure of a launch that was
  // queued since the last call; the contexts are usable afterwards, unless the device is lost.
  virtual absl::Status Synchronize(std::span<Context* const> contexts) = 0;
};

struct DeviceOptions {
  int threads = 0;  // A CPU device's compute slots. 0 means the cores that the process may use.
  bool allow_tf32 = false;
  std::optional<bool> fuse = {};  // See SessionOptions.
  // What float32 products and convolutions may round their operands to.
  DType operand_type = kFloat32;
  // Any thread may call it. It may be empty.
  std::function<void(std::string_view)> warn = {};
};

// A kind of device.
struct Backend {
  DeviceKind kind = DeviceKind::kCpu;
  // A description of each device, by index, or why there is none.
  std::function<absl::StatusOr<std::vector<std::string>>()> list;
  std::function<absl::StatusOr<std::unique_ptr<Device>>(int index, const DeviceOptions&)> open;
};

// The back ends of this binary. The engine names none: //kernels:backends defines this.
std::vector<Backend> LinkedBackends();

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_DEVICE_H_
