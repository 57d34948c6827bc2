// A file holds a line that gives the format and the key's size, the key, the cubin, and a digest of
// all that. Since the whole key is there, two keys with one digest only evict each other.

#include "kernels/cuda/fusion/disk_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "absl/strings/str_cat.h"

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

bool WriteAll(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written <= 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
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
  return std::string(body.substr(heading.size()));
}

void DiskCache::Store(std::string_view key, std::string_view cubin) const {
  if (folder_.empty()) return;
  std::string contents = absl::StrCat(Heading(key), cubin);
  contents += Digest(contents);
  std::error_code error;
  fs::create_directories(folder_, error);
  // Readers see the file only once it is whole. After a power cut, the digest tells.
  const fs::path path = PathOf(key);
  std::string draft = path.string() + ".XXXXXX";
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return;
  const bool written = WriteAll(file, contents);
  if (close(file) != 0 || !written || rename(draft.c_str(), path.c_str()) != 0) {
    unlink(draft.c_str());
  }
}

}  // namespace braid::cuda::fusion
