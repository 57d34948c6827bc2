#include "tools/cli/tensor_files.h"

#include <filesystem>
#include <memory>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "miniz/miniz.h"
#include "tools/cli/errors.h"
#include "tools/cli/files.h"
#include "tools/cli/npy.h"

namespace braid::cli {
namespace {

constexpr std::string_view kNpySuffix = ".npy";

class ZipReader {
 public:
  ZipReader() = default;
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;
  ~ZipReader() { mz_zip_reader_end(&zip_); }

  Status Open(const std::string& path) {
    if (mz_zip_reader_init_file(&zip_, path.c_str(), 0) != 0) return {};
    return Invalid("this is neither a folder nor an .npz that numpy.savez wrote: ", Cause());
  }

  std::vector<std::string> Members() {
    std::vector<std::string> members(mz_zip_reader_get_num_files(&zip_));
    for (mz_uint i = 0; i < members.size(); ++i) {
      std::vector<char> name(mz_zip_reader_get_filename(&zip_, i, nullptr, 0) + 1);
      mz_zip_reader_get_filename(&zip_, i, name.data(), static_cast<mz_uint>(name.size()));
      members[i] = name.data();
    }
    return members;
  }

  StatusOr<Tensor> Read(const std::string& member) {
    size_t size = 0;
    const std::unique_ptr<void, decltype(&mz_free)> bytes(
        mz_zip_reader_extract_file_to_heap(&zip_, member.c_str(), &size,
                                           MZ_ZIP_FLAG_CASE_SENSITIVE),
        mz_free);
    if (bytes == nullptr) return Invalid("cannot unzip it: ", Cause());
    return ParseNpy({static_cast<const char*>(bytes.get()), size});
  }

 private:
  std::string Cause() { return mz_zip_get_error_string(mz_zip_get_last_error(&zip_)); }

  mz_zip_archive zip_ = {};
};

}  // namespace

StatusOr<TensorFiles> ListTensors(const std::string& path, const std::vector<std::string>& names) {
  TensorFiles files;
  const auto add = [&](std::string_view name, TensorFile file) {
    if (absl::ConsumeSuffix(&name, kNpySuffix)) files.emplace(name, std::move(file));
  };
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (!std::filesystem::exists(status)) {
    return Status(StatusCode::kNotFound, absl::StrCat(path, ": no such file or folder"));
  }
  if (std::filesystem::is_regular_file(status)) {
    ZipReader archive;
    BRAID_RETURN_IF_ERROR(Annotate(path, archive.Open(path)));
    for (const std::string& member : archive.Members()) add(member, {path, member});
    return files;
  }
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    add(entry->path().filename().string(), {entry->path().string()});
  }
  if (error) return Invalid(path, ": cannot list it: ", error.message());
  for (const std::string& name : names) {
    // A model's names must not lead out of the folder.
    if (!absl::StrContains(name, '/') || absl::StrContains(name, "../")) continue;
    const std::string nested = absl::StrCat(path, "/", name, kNpySuffix);
    if (std::filesystem::exists(nested, error)) files[name] = {nested};
  }
  return files;
}

StatusOr<Tensor> LoadTensor(const TensorFile& file) {
  if (!file.member.empty()) {
    ZipReader archive;
    BRAID_RETURN_IF_ERROR(Annotate(file.path, archive.Open(file.path)));
    return Annotate(file.Label(), archive.Read(file.member));
  }
  if (absl::EndsWithIgnoreCase(file.path, ".pb")) return LoadOnnxTensor(file.path);
  BRAID_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(file.path));
  return Annotate(file.path, ParseNpy(bytes));
}

}  // namespace braid::cli
