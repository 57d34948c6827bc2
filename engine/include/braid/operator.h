// Operators of the user's own.

#ifndef BRAID_OPERATOR_H_
#define BRAID_OPERATOR_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "braid/graph.h"
#include "braid/status.h"

namespace braid {

// The memory of one launch, on the kernel's device. Operands are row-major, outputs overlap
// nothing, and an empty operand is null.
struct KernelCall {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  void* scratch = nullptr;  // Aligned to 256 bytes. It holds garbage, and is lost after the launch.
  void* stream = nullptr;   // On a GPU, the cudaStream_t to enqueue on.
};

// An operator made ready for one set of shapes.
struct PreparedKernel {
  // On the CPU it computes. On a GPU it only enqueues, and may be captured into a CUDA Graph, so it
  // must neither allocate nor wait. Concurrent runs call it from several threads at once.
  std::function<Status(const KernelCall&)> launch;
  int64_t scratch_bytes = 0;
};

// For GraphBuilder::Register, LoadOnnx and ParseOnnx, which copy it. The outputs must depend only
// on the inputs and attributes. Any thread may call the functions.
struct Operator {
  // Gets inputs whose extents are all numbers.
  using Prepare = std::function<StatusOr<PreparedKernel>(const std::vector<ValueInfo>& inputs,
                                                         const Attributes& attributes)>;

  // ONNX's domain and type, such as "com.example.Clamp". It may not be that of a built-in operator.
  std::string name;
  int inputs = 1;
  int outputs = 1;
  Attributes attributes = {};  // Every attribute, with its default.

  // The type and shape of each output. An extent that is not a number must be unknown, or a copy of
  // one of the inputs'. It is called again when those are all numbers, and must then give numbers.
  std::function<StatusOr<std::vector<ValueInfo>>(const std::vector<ValueInfo>& inputs,
                                                 const Attributes& attributes)>
      infer = nullptr;

  // At least one of these. Without `cuda`, a GPU session falls back to `cpu`.
  Prepare cpu = nullptr;
  Prepare cuda = nullptr;
};

}  // namespace braid

#endif  // BRAID_OPERATOR_H_
