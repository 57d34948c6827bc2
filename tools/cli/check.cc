#include "tools/cli/check.h"

#include <cstdint>
#include <filesystem>
#include <map>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "tools/cli/compare.h"
#include "tools/cli/errors.h"
#include "tools/cli/text.h"

namespace braid::cli {
namespace {

namespace fs = std::filesystem;

using NumberedPaths = std::multimap<uint64_t, fs::path>;

// The entries of a folder whose names are a number between `prefix` and `suffix`.
StatusOr<NumberedPaths> ListNumbered(const fs::path& folder, std::string_view prefix,
                                     std::string_view suffix) {
  NumberedPaths paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::string_view digits = name;
    uint64_t number = 0;
    if (absl::ConsumePrefix(&digits, prefix) && absl::ConsumeSuffix(&digits, suffix) &&
        absl::SimpleAtoi(digits, &number)) {
      paths.emplace(number, entry->path());
    }
  }
  if (error) return Invalid(folder.string(), ": cannot list the folder: ", error.message());
  return paths;
}

// Loads ROLE_0.pb, ROLE_1.pb, ... for the model's inputs or outputs.
StatusOr<std::vector<Tensor>> LoadTensors(const fs::path& data_set, const std::string& role,
                                          size_t count) {
  BRAID_ASSIGN_OR_RETURN(const NumberedPaths files, ListNumbered(data_set, role + "_", ".pb"));
  if (files.size() != count) {
    return Invalid("found ", Counted(std::ssize(files), role + " file"), ", but the model has ",
                   Counted(static_cast<int64_t>(count), role));
  }
  std::vector<Tensor> tensors(count);
  for (size_t i = 0; i < count; ++i) {
    BRAID_ASSIGN_OR_RETURN(tensors[i],
                           LoadOnnxTensor(data_set / absl::StrCat(role, "_", i, ".pb")));
  }
  return tensors;
}

Status CheckDataSet(const Session& session, const fs::path& data_set, const Tolerance& tolerance,
                    const Processes& processes) {
  const auto loaded = LoadTensors(data_set, "input", session.inputs().size());
  const auto wanted =
      loaded.ok() ? LoadTensors(data_set, "output", session.outputs().size()) : loaded;
  BRAID_RETURN_IF_ERROR(processes.Agree(wanted.status()));
  const std::vector<Tensor>& given = *loaded;
  const std::vector<Tensor>& expected = *wanted;
  TensorMap inputs;
  for (size_t i = 0; i < given.size(); ++i) inputs.Set(session.inputs()[i].name, given[i]);
  BRAID_ASSIGN_OR_RETURN(const TensorMap outputs, session.Run(inputs));
  Status verdict;
  for (size_t i = 0; i < expected.size() && verdict.ok(); ++i) {
    const std::string& name = session.outputs()[i].name;
    verdict = Annotate(absl::StrCat("output \"", name, "\""),
                       Compare(outputs[name], expected[i], tolerance));
  }
  return processes.Agree(verdict);
}

StatusOr<Graph> LoadModel(const fs::path& folder, NumberedPaths& data_sets) {
  if (std::error_code ignored; fs::is_regular_file(folder, ignored)) {
    return Invalid("this is a file: name the folder that holds model.onnx and its data sets");
  }
  BRAID_ASSIGN_OR_RETURN(Graph graph, LoadOnnx(folder / "model.onnx"));
  BRAID_ASSIGN_OR_RETURN(data_sets, ListNumbered(folder, "test_data_set_", ""));
  if (data_sets.empty()) return Invalid("there is no test_data_set_N folder beside model.onnx");
  return graph;
}

Status Check(const fs::path& folder, const SessionOptions& options, const Tolerance& tolerance,
             const Processes& processes) {
  NumberedPaths data_sets;
  const StatusOr<Graph> graph = LoadModel(folder, data_sets);
  BRAID_RETURN_IF_ERROR(processes.Agree(graph.status()));
  BRAID_ASSIGN_OR_RETURN(const int64_t most, processes.Largest(std::ssize(data_sets)));
  BRAID_RETURN_IF_ERROR(processes.Agree(
      most == std::ssize(data_sets) ? Status() : Invalid("another rank has more data sets")));
  BRAID_ASSIGN_OR_RETURN(const Session session, Session::Create(*graph, options));
  const auto check_all = [&]() -> Status {
    for (const auto& [number, data_set] : data_sets) {
      BRAID_RETURN_IF_ERROR(Annotate(data_set.filename().string(),
                                     CheckDataSet(session, data_set, tolerance, processes)));
    }
    return {};
  };
  BRAID_RETURN_IF_ERROR(check_all());
  if (!options.capture || session.ranks() > 1 || !IsGpu(session.devices())) return {};
  // Only a plan that has run before is captured. In a second pass, unlike in a second run, what the
  // last run left on the device is another data set's and cannot pass for the result.
  return Annotate("second pass, with capture", check_all());
}

std::string FolderName(const std::string& folder) {
  std::error_code ignored;
  fs::path path = fs::absolute(folder, ignored).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  return path.has_filename() ? path.filename().string() : folder;
}

}  // namespace

CheckResult CheckFolder(const std::string& folder, const SessionOptions& options,
                        const Tolerance& tolerance, const Processes& processes) {
  return {FolderName(folder), Check(folder, options, tolerance, processes)};
}

}  // namespace braid::cli
