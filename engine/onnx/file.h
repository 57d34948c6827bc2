#ifndef BRAID_ENGINE_ONNX_FILE_H_
#define BRAID_ENGINE_ONNX_FILE_H_

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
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

  // The contents, valid until Unmap. Only the pages that are touched take memory.
  absl::StatusOr<std::string_view> Map();
  void Unmap();

  // Copies a range without touching the mapping.
  absl::Status Read(int64_t offset, int64_t bytes, void* target) const;

  // Whether ReadLater would notice a change. The clock that stamps files is coarse, so that takes a
  // file that was not written just now.
  bool IsSettled() const;
  // A Read for any time and any thread, which keeps the file open. It fails, and names the path, if
  // the file has been written since Open.
  std::function<absl::Status(std::byte*)> ReadLater(int64_t offset, int64_t bytes) const;

 private:
  File(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  std::string path_;
  timespec modified_ = {};
  int64_t size_ = 0;
  void* mapping_ = nullptr;
};

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_FILE_H_
