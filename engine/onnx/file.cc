#include "engine/onnx/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace braid::engine::importer {
namespace {

// Some file systems stamp in steps of two seconds.
constexpr time_t kSettlingSeconds = 3;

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

File::~File() {
  Unmap();
  close(descriptor_);
}

void File::Unmap() {
  if (mapping_ != nullptr) munmap(std::exchange(mapping_, nullptr), size_);
}

absl::StatusOr<std::string_view> File::Map() {
  if (mapping_ == nullptr && size_ > 0) {
    void* mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (mapping == MAP_FAILED) return LastError("map");
    mapping_ = mapping;
  }
  return std::string_view(static_cast<const char*>(mapping_), size_);
}

absl::Status File::Read(int64_t offset, int64_t bytes, void* target) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(target) + done, bytes - done, offset + done);
    if (count == 0) return Invalid("the file shrank while it was being read");
    if (count < 0 && errno != EINTR) return LastError("read");
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

bool File::IsSettled() const { return modified_.tv_sec < std::time(nullptr) - kSettlingSeconds; }

std::function<absl::Status(std::byte*)> File::ReadLater(int64_t offset, int64_t bytes) const {
  return [file = shared_from_this(), offset, bytes](std::byte* target) {
    absl::Status status = file->Read(offset, bytes, target);
    struct stat info = {};
    if (fstat(file->descriptor_, &info) != 0) {
      status.Update(LastError("examine"));
    } else if (info.st_size != file->size_ || info.st_mtim.tv_sec != file->modified_.tv_sec ||
               info.st_mtim.tv_nsec != file->modified_.tv_nsec) {
      status = absl::FailedPreconditionError(
          "the file has changed since it was loaded, and its weights are needed: load it again");
    }
    return Annotate(file->path_, status);
  };
}

}  // namespace braid::engine::importer
