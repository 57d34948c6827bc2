#ifndef BRAID_ENGINE_ONNX_FILE_H_
#define BRAID_ENGINE_ONNX_FILE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/core/status.h"

namespace braid::engine::importer {

// A regular file, open for reading. Errors give the cause and leave the path to the caller.
class File {
 public:
  static absl::StatusOr<std::unique_ptr<File>> Open(const std::string& path);

  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int64_t size() const { return size_; }

  // The contents, valid while the file lives. Only the pages that are touched take memory.
  absl::StatusOr<std::string_view> Map();

  // Copies a range without touching the mapping.
  absl::Status Read(int64_t offset, int64_t bytes, void* target) const;

 private:
  explicit File(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  int64_t size_ = 0;
  void* mapping_ = nullptr;
};

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_FILE_H_
