#include "engine/core/whole_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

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
  const std::string partial = absl::StrCat(target.string(), ".", gettid(), ".partial");
  unlink(partial.c_str());
  const int file = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return FileError(path, "write");
  const absl::Cleanup tidy = [&] {
    close(file);
    unlink(partial.c_str());
  };
  if (exists) fchmod(file, old.st_mode & 0777);
  if (!WriteAll(file, parts) || std::rename(partial.c_str(), target.c_str()) != 0) {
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
