#ifndef BRAID_ENGINE_ONNX_FILE_H_
#define BRAID_ENGINE_ONNX_FILE_H_

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "engine/core/status.h"

namespace braid::engine::importer {

// A regular file, open for reading. Errors give the cause and leave the path to the caller.
class File : public std::enable_shared_from_this<File> {
 public:
  static absl::StatusOr<std::shared_ptr<File>> Open(const std::string& path);

  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int64_t size() const { return size_; }

  absl::Status Read(int64_t offset, int64_t bytes, void* target) const;

  // Fails if the file has been written since Open, so that what was read may mix two versions.
  absl::Status CheckUnchanged() const;

  // Whether the file was last written some seconds ago. One that was not may soon be written again.
  bool IsSettled() const;
  // A Read for any time and any thread, which keeps the file open. It gives the bytes that the
  // range holds now, or fails and names the path.
  absl::StatusOr<std::function<absl::Status(std::byte*)>> ReadLater(int64_t offset,
                                                                    int64_t bytes) const;

 private:
  File(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}

  // Reads a range and returns its hash. With a null `target` it keeps none of the bytes.
  absl::StatusOr<size_t> ReadAndHash(int64_t offset, int64_t bytes, std::byte* target) const;

  int descriptor_;
  std::string path_;
  timespec modified_ = {};
  int64_t size_ = 0;
};

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_FILE_H_
