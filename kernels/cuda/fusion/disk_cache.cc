// A file holds a line that gives the format and the key's size, the key, the cubin, and a digest of
// all that. Since the whole key is there, two keys with one digest only evict each other.

#include "kernels/cuda/fusion/disk_cache.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/core/whole_file.h"

namespace braid::cuda::fusion {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "v1";
constexpr size_t kDigestSize = 16;
constexpr uintmax_t kMaxFileBytes = uintmax_t{64} << 20;

// FNV-1a, which unlike std::hash is the same in every build.
std::string Digest(std::string_view bytes) {
  uint64_t hash = 0xCBF29CE484222325;
  for (char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
}

std::string Heading(std::string_view key) {
  return absl::StrCat("braid kernel ", kFormat, " ", key.size(), "\n", key);
}

// A file's modification time is that of its last use. The kernel's own stamps are too coarse.
void MarkUsed(const fs::path& path) {
  std::error_code error;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
}

// Such as "v1-0123456789abcdef.kernel", of any format.
bool IsKernelFile(const fs::path& path) {
  const std::string stem = path.stem();
  const size_t dash = stem.find('-');
  return path.extension() == ".kernel" && stem.starts_with('v') && dash != std::string::npos &&
         stem.size() - dash - 1 == kDigestSize;
}

fs::path FromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

fs::path KernelCacheFolder() {
  if (const fs::path chosen = FromEnvironment("BRAID_KERNEL_CACHE"); !chosen.empty()) {
    return chosen == "off" ? fs::path() : chosen;
  }
  fs::path base = FromEnvironment("XDG_CACHE_HOME");
  if (!base.is_absolute()) base = FromEnvironment("HOME") / ".cache";
  return base.is_absolute() ? base / "braid" / "kernels" : fs::path();
}

fs::path DiskCache::PathOf(std::string_view key) const {
  return folder_ / absl::StrCat(kFormat, "-", Digest(key), ".kernel");
}

std::optional<std::string> DiskCache::Find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = PathOf(key);
  const std::string heading = Heading(key);
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error || size > kMaxFileBytes || size < heading.size() + kDigestSize) return std::nullopt;
  std::string contents(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents))) {
    return std::nullopt;
  }
  const std::string_view body(contents.data(), size - kDigestSize);
  if (!body.starts_with(heading) || !contents.ends_with(Digest(body))) return std::nullopt;
  MarkUsed(path);
  return std::string(body.substr(heading.size()));
}

void DiskCache::Store(std::string_view key, std::string_view cubin) const {
  if (folder_.empty()) return;
  std::string contents = absl::StrCat(Heading(key), cubin);
  contents += Digest(contents);
  if (contents.size() > std::min(max_bytes_, kMaxFileBytes)) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  const fs::path path = PathOf(key);
  const std::string_view parts[] = {contents};
  if (engine::WriteWholeFile(path, parts).ok()) MarkUsed(path);
  Evict();
}

// It takes no lock. Processes that evict at once pick the same files, a reader keeps a file that it
// has opened, and whoever stores last sees every file.
void DiskCache::Evict() const {
  struct File {
    fs::file_time_type used;
    fs::path path;
    uintmax_t bytes;

    auto operator<=>(const File&) const = default;
  };
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!IsKernelFile(entry->path())) continue;
    std::error_code no_time;
    std::error_code no_size;
    File file = {entry->last_write_time(no_time), entry->path(), entry->file_size(no_size)};
    if (!no_time && !no_size) files.push_back(std::move(file));
  }
  std::ranges::sort(files, std::greater());
  uintmax_t bytes = 0;
  for (const File& file : files) {
    bytes += file.bytes;
    if (bytes > max_bytes_) fs::remove(file.path, error);
  }
}

}  // namespace braid::cuda::fusion
