// How the stand-in runs a fused kernel. A cubin means nothing to a host, so what the stand-in's
// NVRTC hands out is the source, and loading that makes a host function in one of two ways.

#ifndef BRAID_TESTS_CUDA_MODEL_FUSED_H_
#define BRAID_TESTS_CUDA_MODEL_FUSED_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/status.h"
#include "kernels/cuda/fusion/device_code.h"

namespace braid::cuda::model {

// An image is this, and then source text up to a zero byte.
inline constexpr std::string_view kImageMark = "// An image for the CUDA stand-in.\n";

// Reads the lines that the generator wrote, and evaluates them with the functors themselves. It
// compiles nothing, so a test can afford thousands of chains.
struct Interpreted {
  std::vector<int> element_bytes;  // By operand.
  std::function<void(const fusion::Args& args)> run;
};
absl::StatusOr<Interpreted> Interpret(std::string_view source);

// The g++ that BRAID_MODEL_CXX names, or null. If there is one, each source goes through the real
// NVRTC, and is then built for the host and run thread by thread.
const char* HostCompiler();

// Runs one block of a grid. The function stays loaded until the process ends.
using BlockFunction = void (*)(const fusion::Args* args, unsigned block, unsigned blocks,
                               unsigned threads);
absl::StatusOr<BlockFunction> BuildForHost(std::string_view source);

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_FUSED_H_
