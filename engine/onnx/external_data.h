#ifndef BRAID_ENGINE_ONNX_EXTERNAL_DATA_H_
#define BRAID_ENGINE_ONNX_EXTERNAL_DATA_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "engine/core/status.h"
#include "engine/onnx/file.h"

namespace braid::engine::importer {

// How the text begins that a clone has in place of a large file, and what to call that.
inline constexpr std::string_view kLfsSignature = "version https://git-lfs";
inline constexpr std::string_view kLfsPointer =
    "a Git LFS pointer: run `git lfs pull` to fetch the real file";

// The files that a model may name for its weights. A model is untrusted: were it free to name any
// file, it could return that file's contents as an output.
class ExternalData {
 public:
  // With an empty `folder`, every location is refused. `model` is the model's path, if it has one.
  explicit ExternalData(std::filesystem::path folder, std::filesystem::path model = {});

  // The result is valid until the next call.
  absl::StatusOr<const File*> Open(const std::string& location);
  // Counts bytes that a tensor takes from that file. Tensors may share a range, but a small model
  // must not make a thousand copies of a large file.
  absl::Status Claim(int64_t bytes);
  // How many times that has opened a file.
  int opened() const { return opened_; }

 private:
  bool MayLeadTo(const std::filesystem::path& target) const;

  std::filesystem::path folder_;
  std::filesystem::path model_;
  // Only the latest file stays open, since some models have a file for each of their tensors.
  std::string location_;
  std::shared_ptr<File> file_;
  int opened_ = 0;
  std::map<std::filesystem::path, int64_t> claimed_;  // By real path.
  std::filesystem::path target_;
  int64_t excess_ = 0;
};

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_EXTERNAL_DATA_H_
