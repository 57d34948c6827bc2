#include "braid/onnx.h"

#include <filesystem>
#include <memory>
#include <new>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/api/access.h"
#include "engine/core/float_mode.h"
#include "engine/core/whole_file.h"
#include "engine/onnx/model_export.h"
#include "engine/onnx/model_import.h"
#include "engine/onnx/outline.h"
#include "engine/onnx/source.h"
#include "engine/onnx/tensor_import.h"
#include "engine/passes/passes.h"

namespace braid {
namespace {

using engine::importer::ExternalData;
using engine::importer::File;
using engine::importer::Outline;
using engine::importer::Source;

template <class T>
using Importer = absl::FunctionRef<absl::StatusOr<T>(Source&)>;

auto ImporterWith(const std::vector<Operator>& definitions) {
  return [&definitions](Source& source) -> absl::StatusOr<Graph> {
    engine::CustomOperators operators;
    for (const Operator& op : definitions) BRAID_RETURN_IF_ERROR(operators.Add(op));
    BRAID_ASSIGN_OR_RETURN(auto model, engine::importer::ImportModel(source, operators));
    return engine::Access::MakeGraph(std::move(model.graph), {std::move(model.weights)});
  };
}

template <class T>
absl::StatusOr<T> FromSource(Source source, Importer<T> import) {
  const engine::DefaultFloatMode mode;
  try {
    return import(source);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory while loading");
  }
}

template <class T>
absl::StatusOr<T> FromFile(const std::filesystem::path& path, Outline::Message message,
                           Importer<T> import) {
  BRAID_ASSIGN_OR_RETURN(const std::shared_ptr<File> file, File::Open(path));
  BRAID_ASSIGN_OR_RETURN(const Outline outline, Outline::Read(*file, message));
  ExternalData external(path.has_parent_path() ? path.parent_path() : ".", path);
  absl::StatusOr<T> result = FromSource({outline.bytes(), file.get(), std::move(external)}, import);
  BRAID_RETURN_IF_ERROR(file->CheckUnchanged());
  return result;
}

template <class T>
StatusOr<T> Load(const std::string& path, Outline::Message message, Importer<T> import) {
  absl::StatusOr<T> result = FromFile(path, message, import);
  if (!result.ok()) return engine::ToPublic(engine::Annotate(path, result.status()));
  return *std::move(result);
}

}  // namespace

StatusOr<Graph> LoadOnnx(const std::string& path, const std::vector<Operator>& operators) {
  return Load<Graph>(path, Outline::kModel, ImporterWith(operators));
}

StatusOr<Graph> ParseOnnx(std::string_view bytes, const std::string& data_folder,
                          const std::vector<Operator>& operators) {
  return engine::ToPublic(
      FromSource<Graph>({bytes, nullptr, ExternalData(data_folder)}, ImporterWith(operators)));
}

Status SaveOnnx(const Graph& graph, const std::string& path) {
  return engine::ToPublic(engine::CatchOutOfMemory([&]() -> absl::Status {
    engine::Graph source = engine::Access::Source(graph);
    BRAID_RETURN_IF_ERROR(engine::ExpandInternalOperators(source));
    BRAID_ASSIGN_OR_RETURN(const std::string bytes,
                           engine::ExportModel(source, engine::Access::WeightsOf(graph).ids));
    const std::string_view whole = bytes;
    return engine::WriteWholeFile(path, {&whole, 1});
  }));
}

StatusOr<Tensor> LoadOnnxTensor(const std::string& path) {
  return Load<Tensor>(path, Outline::kTensor, engine::importer::ImportTensorFile);
}

}  // namespace braid
