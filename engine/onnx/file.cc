#include "engine/onnx/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <system_error>

#include "absl/hash/hash.h"

namespace braid::engine::importer {
namespace {

constexpr time_t kSettlingSeconds = 3;
// Each piece is hashed while it is still in the cache.
constexpr int64_t kHashedPieceBytes = int64_t{120} << 10;

absl::Status ChangedWhileRead() {
  return absl::FailedPreconditionError("the file changed while it was being read: load it again");
}

absl::Status LastError(std::string_view action) {
  const int error = errno;
  if (error == ENOENT) return absl::NotFoundError("no such file");
  return {
      error == ENOMEM ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInvalidArgument,
      absl::StrCat("cannot ", action, " the file: ", std::generic_category().message(error))};
}

}  // namespace

absl::StatusOr<std::shared_ptr<File>> File::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return LastError("open");
  std::shared_ptr<File> file(new File(descriptor, path));
  struct stat info = {};
  if (fstat(descriptor, &info) != 0) return LastError("examine");
  if (S_ISDIR(info.st_mode)) return Invalid("this is a folder, not a file");
  if (!S_ISREG(info.st_mode)) return Invalid("this is not a regular file");
  file->size_ = info.st_size;
  file->modified_ = info.st_mtim;
  return file;
}

File::~File() { close(descriptor_); }

absl::Status File::Read(int64_t offset, int64_t bytes, void* target) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(target) + done, bytes - done, offset + done);
    if (count == 0) return ChangedWhileRead();
    if (count < 0 && errno != EINTR) return LastError("read");
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

absl::Status File::CheckUnchanged() const {
  struct stat info = {};
  if (fstat(descriptor_, &info) != 0) return LastError("examine");
  const bool same = info.st_size == size_ && info.st_mtim.tv_sec == modified_.tv_sec &&
                    info.st_mtim.tv_nsec == modified_.tv_nsec;
  return same ? absl::OkStatus() : ChangedWhileRead();
}

bool File::IsSettled() const { return modified_.tv_sec < std::time(nullptr) - kSettlingSeconds; }

// The hash never leaves the process. Abseil's has 64 bits, and is five times as fast as its CRC32C.
absl::StatusOr<size_t> File::ReadAndHash(int64_t offset, int64_t bytes, std::byte* target) const {
  const auto scratch =
      std::make_unique_for_overwrite<char[]>(target != nullptr ? 0 : kHashedPieceBytes);
  size_t hash = 0;
  for (int64_t done = 0; done < bytes; done += kHashedPieceBytes) {
    const int64_t count = std::min(kHashedPieceBytes, bytes - done);
    char* piece = target != nullptr ? reinterpret_cast<char*>(target + done) : scratch.get();
    BRAID_RETURN_IF_ERROR(Read(offset + done, count, piece));
    hash = absl::HashOf(hash, std::string_view(piece, count));
  }
  return hash;
}

absl::StatusOr<std::function<absl::Status(std::byte*)>> File::ReadLater(int64_t offset,
                                                                        int64_t bytes) const {
  BRAID_ASSIGN_OR_RETURN(const size_t loaded, ReadAndHash(offset, bytes, nullptr));
  return [file = shared_from_this(), offset, bytes, loaded](std::byte* target) {
    const absl::StatusOr<size_t> now = file->ReadAndHash(offset, bytes, target);
    absl::Status status = now.status();
    if (now.ok() ? *now != loaded : absl::IsFailedPrecondition(status)) {
      status = absl::FailedPreconditionError(
          "the file has changed since it was loaded, and its weights are needed: load it again");
    }
    return Annotate(file->path_, status);
  };
}

}  // namespace braid::engine::importer
