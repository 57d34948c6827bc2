#ifndef BRAID_KERNELS_CUDA_FUSION_DISK_CACHE_H_
#define BRAID_KERNELS_CUDA_FUSION_DISK_CACHE_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace braid::cuda::fusion {

// The folder that the environment chooses. Empty if it turns the cache off, or names no home.
std::filesystem::path KernelCacheFolder();

// Compiled kernels that outlive the process. Any number of threads and processes may share a
// folder. It only saves time, so nothing here fails: what cannot be read or written is a miss.
class DiskCache {
 public:
  static constexpr uintmax_t kDefaultBytes = uintmax_t{256} << 20;

  // With an empty path it keeps nothing. Each Store deletes the least recently used kernels until
  // the rest fit in `max_bytes`. Other files in the folder are left alone.
  explicit DiskCache(std::filesystem::path folder, uintmax_t max_bytes = kDefaultBytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  // What was stored under this very key, unless the file has been damaged.
  std::optional<std::string> Find(std::string_view key) const;
  void Store(std::string_view key, std::string_view cubin) const;

 private:
  std::filesystem::path PathOf(std::string_view key) const;
  void Evict() const;

  std::filesystem::path folder_;
  uintmax_t max_bytes_;
};

}  // namespace braid::cuda::fusion

#endif  // BRAID_KERNELS_CUDA_FUSION_DISK_CACHE_H_
