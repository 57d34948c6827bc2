#ifndef BRAID_KERNELS_CUDA_FUSION_KERNEL_CACHE_H_
#define BRAID_KERNELS_CUDA_FUSION_KERNEL_CACHE_H_

#include <cuda_runtime_api.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <unordered_map>

#include "engine/core/status.h"
#include "kernels/cuda/fusion/compiler.h"
#include "kernels/cuda/fusion/disk_cache.h"

namespace braid::cuda::fusion {

// The fused kernels that one device has loaded, by source. Shapes are not in the source, so the
// session's model bounds their number. Any thread may call it.
class KernelCache {
 public:
  // Looks for the compiler on the first call, and says each time whether there was one.
  absl::Status Open(const cudaDeviceProp& properties);

  // The kernel for a Source's text, loaded on the current device. It lives as long as this does.
  // Open must have succeeded.
  absl::StatusOr<cudaKernel_t> Get(const std::string& text);

 private:
  struct Unload {
    void operator()(cudaLibrary_t library) const;
    int device;
  };
  struct Loaded {
    std::unique_ptr<std::remove_pointer_t<cudaLibrary_t>, Unload> library;
    cudaKernel_t kernel = nullptr;
  };

  static absl::StatusOr<Loaded> LoadCubin(const std::string& cubin);
  absl::StatusOr<Loaded> LoadSource(const std::string& source) const;

  const DiskCache disk_{KernelCacheFolder()};
  std::mutex mutex_;
  std::optional<absl::StatusOr<Compiler>> compiler_;
  std::unordered_map<std::string, Loaded> kernels_;
};

}  // namespace braid::cuda::fusion

#endif  // BRAID_KERNELS_CUDA_FUSION_KERNEL_CACHE_H_
