// The sums behind the modelled cuBLAS, cuBLASLt and cuDNN, and their use of a workspace.

#ifndef BRAID_TESTS_CUDA_MODEL_ARITHMETIC_H_
#define BRAID_TESTS_CUDA_MODEL_ARITHMETIC_H_

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace braid::cuda::model {

class Machine;

// For the four real floating-point types, int8 and int32.
int64_t SizeOf(cudaDataType type);

inline bool IsAligned(const void* pointer, int64_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

// 0, step, 2 step and so on.
std::vector<int64_t> Steps(int64_t count, int64_t step);

// A matrix whose element (i, j) is data[rows[i] + columns[j]].
struct View {
  const void* data = nullptr;
  std::vector<int64_t> rows = {};
  std::vector<int64_t> columns = {};
};

// d = activate(alpha a b + beta c + bias), in float, or in double for that type, and rounded once.
struct Multiplication {
  void Run() const;

  cudaDataType type = CUDA_R_32F;
  View a;
  View b;
  View d;
  View c = {};                 // Not read if beta is 0.
  const void* bias = nullptr;  // An element for each row, if there is one.
  double alpha = 1;
  double beta = 0;
  int dropped_bits = 0;      // Of each factor's fraction.
  bool rounds_sums = false;  // To the type, before anything is added.
  double (*activate)(double) = nullptr;
  bool widens = false;  // The type has 16 bits, and c, d and the bias are float32.
  bool bias_by_column = false;
};

// What TF32 drops.
inline constexpr int kTf32DroppedBits = 13;

// Queues `run` as two kernels, as the libraries often do. The first fills the start and the end of
// the workspace, and it is a violation if the second finds them changed.
void EnqueueWithWorkspace(Machine& machine, cudaStream_t stream, std::span<std::byte> workspace,
                          std::function<void()> run);

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_ARITHMETIC_H_
