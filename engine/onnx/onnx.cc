#include "braid/onnx.h"

#include <filesystem>
#include <memory>
#include <new>
#include <utility>

#include "engine/api/access.h"
#include "engine/onnx/model_import.h"
#include "engine/onnx/source.h"
#include "engine/onnx/tensor_import.h"

namespace braid {
namespace {

using engine::importer::ExternalData;
using engine::importer::File;
using engine::importer::Source;

template <class T>
using Importer = absl::StatusOr<T> (*)(Source&);

absl::StatusOr<Graph> ImportGraph(Source& source) {
  BRAID_ASSIGN_OR_RETURN(engine::Graph graph, engine::importer::ImportModel(source));
  return engine::Access::MakeGraph(std::move(graph));
}

template <class T>
absl::StatusOr<T> FromSource(Source source, Importer<T> import) {
  try {
    return import(source);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory while loading");
  }
}

template <class T>
absl::StatusOr<T> FromFile(const std::filesystem::path& path, Importer<T> import) {
  BRAID_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, File::Open(path));
  BRAID_ASSIGN_OR_RETURN(const std::string_view bytes, file->Map());
  ExternalData external(path.has_parent_path() ? path.parent_path() : ".", path);
  return FromSource({bytes, file.get(), std::move(external)}, import);
}

template <class T>
StatusOr<T> Load(const std::string& path, Importer<T> import) {
  absl::StatusOr<T> result = FromFile(path, import);
  if (!result.ok()) return engine::ToPublic(engine::Annotate(path, result.status()));
  return *std::move(result);
}

}  // namespace

StatusOr<Graph> LoadOnnx(const std::string& path) { return Load(path, ImportGraph); }

StatusOr<Graph> ParseOnnx(std::string_view bytes, const std::string& data_folder) {
  return engine::ToPublic(FromSource({bytes, nullptr, ExternalData(data_folder)}, ImportGraph));
}

StatusOr<Tensor> LoadOnnxTensor(const std::string& path) {
  return Load(path, engine::importer::ImportTensorFile);
}

}  // namespace braid
