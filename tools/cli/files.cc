#include "tools/cli/files.h"

#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "engine/core/whole_file.h"
#include "tools/cli/errors.h"

namespace braid::cli {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, Close>;

Status LastError(const std::string& path, std::string_view action) {
  return Invalid(engine::FileError(path, action).message());
}

bool WriteParts(std::FILE* file, std::initializer_list<std::string_view> parts) {
  for (std::string_view part : parts) {
    if (!part.empty() && std::fwrite(part.data(), part.size(), 1, file) != 1) return false;
  }
  return std::fflush(file) == 0;
}

}  // namespace

StatusOr<std::string> ReadFile(const std::string& path) {
  std::error_code ignored;
  const fs::file_type type = fs::status(path, ignored).type();
  if (type == fs::file_type::not_found) {
    return Status(StatusCode::kNotFound, absl::StrCat(path, ": no such file"));
  }
  if (type == fs::file_type::directory) return Invalid(path, ": this is a folder, not a file");
  // A device such as /dev/zero may never end.
  if (type == fs::file_type::character || type == fs::file_type::block) {
    return Invalid(path, ": this is a device, not a file");
  }
  const FileHandle file(std::fopen(path.c_str(), "rb"));
  if (file == nullptr) return LastError(path, "open");
  std::string contents;
  if (const auto size = fs::file_size(path, ignored); !ignored) contents.reserve(size);
  char chunk[1 << 16];
  while (const size_t count = std::fread(chunk, 1, sizeof(chunk), file.get())) {
    contents.append(chunk, count);
  }
  if (std::ferror(file.get()) != 0) return LastError(path, "read");
  return contents;
}

Status WriteFile(const std::string& path, std::initializer_list<std::string_view> parts) {
  std::error_code error;
  if (const fs::file_status existing = fs::status(path, error);
      fs::exists(existing) && !fs::is_regular_file(existing)) {
    const FileHandle file(std::fopen(path.c_str(), "wb"));
    return file != nullptr && WriteParts(file.get(), parts) ? Status() : LastError(path, "write");
  }
  const absl::Status status = engine::WriteWholeFile(path, parts);
  return status.ok() ? Status() : Invalid(status.message());
}

Status MakeFolder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) return Invalid(path, ": cannot make the folder: ", error.message());
  return {};
}

}  // namespace braid::cli
