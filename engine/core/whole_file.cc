#include "engine/core/whole_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "engine/core/entropy.h"

namespace braid::engine {
namespace {

namespace fs = std::filesystem;

absl::Status NotRegular(const std::string& path) {
  return absl::InvalidArgumentError(path + ": this is not a regular file");
}

bool WriteAll(int file, std::span<const std::string_view> parts) {
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = write(file, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return false;
      rest.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }
  return fsync(file) == 0;
}

constexpr std::string_view kPartialSuffix = ".partial";

// Short enough for any file system, whatever the target's name.
std::string PartialPrefix(const fs::path& target) {
  return target.filename().string().substr(0, 200) + ".";
}

// Processes in other containers and on other machines have our ids, so the name is random.
fs::path NewPartialName(const fs::path& target) {
  return target.parent_path() / absl::StrCat(PartialPrefix(target),
                                             absl::Hex(DrawEntropy(), absl::kZeroPad16),
                                             kPartialSuffix);
}

// Removes what writers of this file left when they were killed.
void RemoveAbandoned(const fs::path& target) {
  const std::string prefix = PartialPrefix(target);
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code error;
  for (fs::directory_iterator entry(target.parent_path(), error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.size() != prefix.size() + 16 + kPartialSuffix.size() || !name.starts_with(prefix) ||
        !name.ends_with(kPartialSuffix)) {
      continue;
    }
    std::error_code gone;
    if (entry->last_write_time(gone) < long_ago && !gone) unlink(entry->path().c_str());
  }
}

// A file that has no name until it is whole, and so goes with the process. Some file systems, such
// as NFS, have none.
int OpenUnnamed(const fs::path& folder) {
  if (access("/proc/self/fd", X_OK) != 0) return -1;
  return open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
}

bool GiveName(int unnamed, const fs::path& name) {
  const std::string link = absl::StrCat("/proc/self/fd/", unnamed);
  return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

absl::Status FileError(const std::string& path, std::string_view action) {
  const std::string cause = std::generic_category().message(errno);
  return absl::InvalidArgumentError(absl::StrCat(path, ": cannot ", action, " the file: ", cause));
}

fs::path TargetOf(const std::string& path) {
  std::error_code error;
  const fs::path target = fs::canonical(path, error);
  return error ? fs::path(".") / path : target;
}

absl::StatusOr<std::string> ReadWholeFile(const std::string& path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (type == fs::file_type::not_found) return absl::NotFoundError(path + ": no such file");
  if (error) return absl::InvalidArgumentError(path + ": cannot read the file: " + error.message());
  if (type != fs::file_type::regular) return NotRegular(path);
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const std::streamoff size = file.tellg();
  if (size < 0) return FileError(path, "read");
  std::string bytes(size, '\0');
  if (!file.seekg(0).read(bytes.data(), size)) return FileError(path, "read");
  return bytes;
}

absl::Status WriteWholeFile(const std::string& path, std::span<const std::string_view> parts) {
  if (path.empty()) return absl::InvalidArgumentError("the path to write is empty");
  const fs::path target = TargetOf(path);
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return NotRegular(path);
  const fs::path partial = NewPartialName(target);
  int file = OpenUnnamed(target.parent_path());
  const bool unnamed = file >= 0;
  if (!unnamed) {
    RemoveAbandoned(target);
    file = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  if (file < 0) return FileError(path, "write");
  const absl::Cleanup tidy = [&] {
    close(file);
    unlink(partial.c_str());
  };
  if (exists) fchmod(file, old.st_mode & 0777);
  if (!WriteAll(file, parts) || (unnamed && !GiveName(file, partial)) ||
      std::rename(partial.c_str(), target.c_str()) != 0) {
    return FileError(path, "write");
  }
  // Until the folder is on the disk, a crash could bring the old file back.
  if (const int folder = open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
