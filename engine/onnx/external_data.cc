#include "engine/onnx/external_data.h"

#include <algorithm>
#include <system_error>
#include <utility>

namespace braid::engine::importer {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxCopies = 4;
// Beyond those, for all files together: exporters store equal small tensors once.
constexpr int64_t kMaxExcessBytes = int64_t{64} << 20;

// The path with every link followed, or an empty one if it leads nowhere.
fs::path Resolve(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

ExternalData::ExternalData(fs::path folder, fs::path model)
    : folder_(std::move(folder)), model_(std::move(model)) {}

bool ExternalData::MayLeadTo(const fs::path& target) const {
  const fs::path folder = Resolve(folder_);
  if (IsInside(target, folder) || IsInside(target, Resolve(model_).parent_path())) return true;
  // A Hugging Face cache links REPOSITORY/snapshots/REVISION/... to REPOSITORY/blobs/HASH.
  for (fs::path above = folder; above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() == "snapshots" && IsInside(target, above.parent_path() / "blobs")) {
      return true;
    }
  }
  return false;
}

absl::StatusOr<const File*> ExternalData::Open(const std::string& location) {
  if (file_ != nullptr && location == location_) return file_.get();
  if (folder_.empty()) {
    return Invalid("a model in memory has no folder: pass data_folder to ParseOnnx");
  }
  if (location.empty() || location.find('\0') != std::string::npos) {
    return Invalid("the location is not a file name");
  }
  const fs::path relative(location);
  if (relative.is_absolute()) {
    return Invalid("the path is absolute, but data must lie inside the model's folder");
  }
  if (std::ranges::find(relative, fs::path("..")) != relative.end()) {
    return Invalid("the path contains \"..\", but data must lie inside the model's folder");
  }
  const fs::path path = folder_ / relative;
  const fs::path target = Resolve(path);
  if (target.empty()) return absl::NotFoundError(absl::StrCat("no such file: ", path.string()));
  if (!MayLeadTo(target)) {
    return Invalid("a symbolic link leads to ", target.string(),
                   ", but data must lie inside the model's folder");
  }
  BRAID_ASSIGN_OR_RETURN(std::shared_ptr<File> file, File::Open(target));
  std::string start(std::min(file->size(), std::ssize(kLfsSignature)), '\0');
  BRAID_RETURN_IF_ERROR(file->Read(0, std::ssize(start), start.data()));
  if (start == kLfsSignature) return Invalid("this is ", kLfsPointer);
  file_ = std::move(file);
  location_ = location;
  target_ = target;
  ++opened_;
  return file_.get();
}

absl::Status ExternalData::Claim(int64_t bytes) {
  int64_t& claimed = claimed_[target_];
  const int64_t allowed = std::max(claimed, kMaxCopies * file_->size());
  claimed += bytes;
  excess_ += std::max<int64_t>(claimed - allowed, 0);
  if (excess_ <= kMaxExcessBytes) return absl::OkStatus();
  return Unsupported("tensors take ", claimed, " bytes from a file of ", file_->size(),
                     ", which is above the limit of ", kMaxCopies, " times its size");
}

}  // namespace braid::engine::importer
