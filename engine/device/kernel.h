// A kernel has two phases. Prepare sees shapes, picks an algorithm and layouts, and declares its
// scratch. Launch computes, and never allocates, frees or waits for another stream.

#ifndef BRAID_ENGINE_DEVICE_KERNEL_H_
#define BRAID_ENGINE_DEVICE_KERNEL_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "engine/core/shape.h"
#include "engine/core/status.h"
#include "engine/device/fault.h"
#include "engine/graph/graph.h"

namespace braid::engine {

class Context;

// Operators that only plans contain. Each has one input and one output, and no attributes.
// Copy keeps type and shape, and takes any strides on both sides: the engine builds Transpose,
// Slice, Expand, Split and Concat from it.
inline constexpr std::string_view kCopyOp = "Copy";
// Row-major bytes from host memory to a device that does not share it, and back.
inline constexpr std::string_view kUploadOp = "Upload";
inline constexpr std::string_view kDownloadOp = "Download";

// An operand in memory.
struct Region {
  std::byte* data = nullptr;   // The element whose indices are all 0. Null when omitted.
  std::byte* begin = nullptr;  // The bytes that the operand spans.
  std::byte* end = nullptr;
};

// Scratch and packed constants start on a multiple of this. Other operands may be views or the
// caller's buffers, aligned only to their element size. Where kernels see the caller's buffers, as
// on the CPU, results must not depend on alignment. Elsewhere the graph and its shapes settle it.
inline constexpr int64_t kScratchAlignment = 256;

// Valid during Kernel::Launch. The memory that it points to stays so until the step has completed.
struct LaunchArgs {
  std::span<const Region> inputs;  // One for each of the node's inputs.
  std::span<const Region> outputs;
  Region scratch;  // Holds garbage at the start, and is lost at the end.
  FaultSink faults;

  template <class T = std::byte>
  const T* input(size_t index) const {
    return index < inputs.size() ? reinterpret_cast<const T*>(inputs[index].data) : nullptr;
  }

  template <class T = std::byte>
  T* output(size_t index) const {
    return index < outputs.size() ? reinterpret_cast<T*>(outputs[index].data) : nullptr;
  }
};

// Immutable: concurrent runs launch one kernel from several threads at once.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // `context` is of the device that prepared the kernel. A CPU stream calls this when the step's
  // turn has come, and it computes; a GPU stream calls it while enqueuing, and it enqueues. Bad
  // data is reported through `args.faults`; the status is for failures of a library or the device.
  virtual absl::Status Launch(Context& context, const LaunchArgs& args) const = 0;

  // Roughly the host memory that the kernel keeps, for the limit on caches. One that holds tables
  // or generated code says so here.
  virtual int64_t held_bytes() const { return 512; }
};

// A choice that changes a kernel's speed, and its results only by rounding. Every value from
// `least` to `most` must give a kernel that works.
struct Knob {
  std::string_view name;  // Tuning files hold it, so its meaning never changes.
  int64_t preferred = 0;
  int64_t least = 0;
  int64_t most = 1;
  // If positive, the value is the size of the tiles that this extent is cut into.
  int64_t extent = 0;
};

// What a kernel sees and settles while it is prepared. It must keep no reference into this.
// The node has passed inference, and at least one of its outputs has elements. Inputs may be empty.
class PrepareContext {
 public:
  // Fills host memory with a constant's elements in a kernel's own layout.
  using Packer = std::function<absl::Status(std::byte* packed)>;

  virtual ~PrepareContext() = default;

  // With settled attributes, and optional inputs and outputs that may be omitted.
  virtual const Node& node() const = 0;

  // The input as it lies now: any strides. A later request may change it.
  virtual const TensorDesc& input(int index) const = 0;
  // The input's contents, row-major in host memory, if they are known; else a tensor with no value.
  // Always known for inputs that settle a shape, such as a reduction's axes.
  virtual Tensor constant(int index) const = 0;

  // Makes the input dense in `order`. Where it is not, the plan gains a Copy step.
  virtual absl::Status RequireInputOrder(int index, std::span<const int64_t> order) = 0;
  absl::Status RequireRowMajor(int index) {
    return RequireInputOrder(index, RowMajorOrder(input(index).rank()));
  }

  // Replaces a constant input by `bytes` that `pack` fills. A session packs each weight once for
  // each `layout`, a name that must settle the packed bytes, so keep it free of run-time extents.
  virtual absl::Status PackConstant(int index, std::string_view layout, int64_t bytes,
                                    const Packer& pack) = 0;
  // Says that Launch does not read the input, whose region is then null.
  virtual void IgnoreInput(int index) = 0;

  // Row-major unless the calls below changed it. A Copy's may have gaps, and is fixed.
  virtual const TensorDesc& output(int index) const = 0;
  virtual void SetOutputOrder(int index, std::span<const int64_t> order) = 0;
  // Says that output 0 may keep its order but have gaps, along any axis but the innermost, so that
  // it can lie within a concatenation. It comes after SetOutputOrder.
  virtual void AllowGapsInOutput() {}

  // Says that output 0 may be given the very bytes of this input. The planner does so only if both
  // have the same layout and nothing needs the input later; results must not depend on it. An
  // input that shares its bytes with another is overwritten only if that one is allowed too.
  virtual void AllowInPlace(int input_index) = 0;

  virtual void SetScratchBytes(int64_t bytes) = 0;

  // The preferred value, unless tuning has found or is trying another.
  virtual int64_t Choose(const Knob& knob) { return knob.preferred; }
};

using KernelOr = absl::StatusOr<std::unique_ptr<Kernel>>;

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_KERNEL_H_
