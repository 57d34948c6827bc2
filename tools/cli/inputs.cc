#include "tools/cli/inputs.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/core/nearest.h"
#include "tools/cli/elements.h"
#include "tools/cli/errors.h"
#include "tools/cli/progress.h"
#include "tools/cli/text.h"

namespace braid::cli {
namespace {

std::string Label(const ValueInfo& input) { return absl::StrCat("input \"", input.name, "\""); }

// The required inputs, and then the defaulted ones that have a source.
std::vector<ValueInfo> SuppliedInputs(const Graph& graph, const InputSources& sources) {
  std::vector<ValueInfo> inputs = graph.inputs();
  std::erase_if(inputs, [&](const ValueInfo& input) {
    return sources.may_lack && !sources.Has(input.name) && !input.Extents();
  });
  for (const ValueInfo& input : graph.defaulted_inputs()) {
    if (sources.Has(input.name)) inputs.push_back(input);
  }
  return inputs;
}

std::vector<std::string> InputNames(const Graph& graph) {
  std::vector<std::string> names;
  for (const ValueInfo& input : graph.inputs()) names.push_back(input.name);
  for (const ValueInfo& input : graph.defaulted_inputs()) names.push_back(input.name);
  return names;
}

Status CheckNames(const Graph& graph, const InputSources& sources) {
  const std::vector<ValueInfo> inputs = SuppliedInputs(graph, sources);
  const auto check = [&](const std::string& name) -> Status {
    if (std::ranges::count(inputs, name, &ValueInfo::name) > 0) return {};
    const auto quote = [](std::string* out, const ValueInfo& input) {
      absl::StrAppend(out, "\"", input.name, "\"");
    };
    return Invalid("the model has no input \"", name, "\": its inputs are [",
                   absl::StrJoin(graph.inputs(), ", ", quote), "]",
                   engine::DidYouMean(name, InputNames(graph)));
  };
  for (const auto& [name, file] : sources.files) BRAID_RETURN_IF_ERROR(check(name));
  for (const auto& [name, shape] : sources.shapes) BRAID_RETURN_IF_ERROR(check(name));
  return {};
}

// A value for --shape that suits what the model declares. `symbols` keeps the examples of several
// inputs consistent.
std::string ExampleShape(const ValueInfo& input, std::map<std::string, int64_t>& symbols) {
  if (!input.shape) return "1x128";
  std::vector<int64_t> extents;
  for (const Dimension& dimension : *input.shape) {
    int64_t extent = dimension.extent().value_or(extents.empty() ? 1 : 128);
    if (!dimension.symbol().empty()) {
      extent = symbols.try_emplace(dimension.symbol(), extent).first->second;
    }
    extents.push_back(extent);
  }
  return absl::StrJoin(extents, "x");
}

StatusOr<Tensor> LoadInput(const ValueInfo& input, const TensorFile& file) {
  BRAID_ASSIGN_OR_RETURN(Tensor tensor, Annotate(Label(input), LoadTensor(file)));
  if (tensor.dtype() == input.dtype) return tensor;
  const std::string path = file.Label();
  const std::string mismatch = absl::StrCat(Label(input), " must be ", DTypeName(input.dtype),
                                            ", but ", path, " holds ", DTypeName(tensor.dtype()));
  // NumPy picks its default types unasked. Otherwise integers for floats may be the wrong file.
  const bool is_default = tensor.dtype() == kFloat64 || tensor.dtype() == kInt64;
  if (!is_default && IsFloat(tensor.dtype()) != IsFloat(input.dtype)) {
    return Invalid(mismatch, ": convert it and save it again");
  }
  BRAID_ASSIGN_OR_RETURN(Tensor converted, Annotate(mismatch, Convert(tensor, input.dtype)));
  Note(absl::StrCat(Label(input), ": converted ", path, " from ", DTypeName(tensor.dtype()), " to ",
                    DTypeName(input.dtype)));
  return converted;
}

StatusOr<Tensor> MakeInput(const ValueInfo& input, const InputSources& sources) {
  if (const auto file = sources.files.find(input.name); file != sources.files.end()) {
    return LoadInput(input, file->second);
  }
  const auto given = sources.shapes.find(input.name);
  const bool has_shape = given != sources.shapes.end();
  if (!has_shape && !sources.files.empty()) {
    // Beside real data, a forgotten input is likelier than a wish for random numbers.
    Note(Label(input) + " has no --input, so it is generated");
  }
  std::vector<int64_t> shape = has_shape ? given->second : input.Extents().value();
  return Annotate(Label(input), RandomTensor(input.dtype, std::move(shape), input.name));
}

Status AddCollection(const Graph& graph, InputSources& sources) {
  const std::vector<std::string> names = InputNames(graph);
  BRAID_ASSIGN_OR_RETURN(const TensorFiles files, ListTensors(sources.collection, names));
  bool has_an_input = false;
  for (const auto& [name, file] : files) {
    if (std::ranges::count(names, name) == 0) {
      Note(absl::StrCat(file.Label(), " is ignored: the model has no input \"", name, "\"",
                        engine::DidYouMean(name, names)));
      continue;
    }
    has_an_input = true;
    if (!sources.Has(name)) sources.files[name] = file;
  }
  if (has_an_input) return {};
  return Invalid(sources.collection, " has no array with the name of an input: those are [",
                 absl::StrJoin(names, ", "), "]");
}

Status ApplyDims(const Graph& graph, InputSources& sources, uint64_t seed) {
  const auto is_set = [&](const std::string& name) { return sources.dims.contains(name); };
  std::set<std::string> known;
  for (const ValueInfo& input : graph.inputs()) {
    std::ranges::copy(DimNames(input), std::inserter(known, known.end()));
  }
  for (const auto& [name, range] : sources.dims) {
    if (known.contains(name)) continue;
    return Invalid("the model's inputs have no dimension \"", name, "\": they have [",
                   absl::StrJoin(known, ", "), "]", engine::DidYouMean(name, known));
  }
  std::vector<ValueInfo> generated;
  std::set<std::string> used;
  for (const ValueInfo& input : graph.inputs()) {
    const std::vector<std::string> names = DimNames(input);
    if (sources.Has(input.name) || std::ranges::none_of(names, is_set)) continue;
    const StatusOr<std::vector<int64_t>> shape = ShapeUnder(sources.dims, input);
    if (!shape.ok() && sources.may_lack) continue;
    BRAID_ASSIGN_OR_RETURN(sources.shapes[input.name], shape);
    generated.push_back(input);
    used.insert(names.begin(), names.end());
  }
  for (const auto& [name, range] : sources.dims) {
    if (!range.is_drawn || used.contains(name)) continue;
    return Invalid("cannot draw \"", name, "\": no input that --dim generates has it");
  }
  sources.draws = InputDraws(sources.dims, generated, seed);
  return {};
}

}  // namespace

StatusOr<Options> ResolveInputs(const Graph& graph, Options options) {
  InputSources& sources = options.inputs;
  sources.may_lack = !options.session.outputs.empty();
  if (!sources.collection.empty()) BRAID_RETURN_IF_ERROR(AddCollection(graph, sources));
  BRAID_RETURN_IF_ERROR(ApplyDims(graph, sources, options.session.seed.value_or(0)));
  return options;
}

Status CheckComplete(const Graph& graph, const InputSources& sources) {
  BRAID_RETURN_IF_ERROR(CheckNames(graph, sources));
  std::vector<std::string> missing;
  std::map<std::string, int64_t> symbols;
  for (const ValueInfo& input : SuppliedInputs(graph, sources)) {
    if (sources.Has(input.name) || input.Extents()) continue;
    missing.push_back(absl::StrCat(Label(input), " has no fixed shape ", input.ShapeText(),
                                   ": pass --input ", input.name, "=FILE or --shape ", input.name,
                                   "=", ExampleShape(input, symbols)));
  }
  return missing.empty() ? Status() : Invalid(absl::StrJoin(missing, "\n"));
}

StatusOr<TensorMap> MakeInputs(const Graph& graph, const InputSources& sources) {
  BRAID_RETURN_IF_ERROR(CheckComplete(graph, sources));
  TensorMap tensors;
  for (const ValueInfo& input : SuppliedInputs(graph, sources)) {
    BRAID_ASSIGN_OR_RETURN(Tensor tensor, MakeInput(input, sources));
    tensors.Set(input.name, std::move(tensor));
  }
  return tensors;
}

StatusOr<ShapeMap> InputShapes(const Graph& graph, const InputSources& sources) {
  BRAID_RETURN_IF_ERROR(CheckNames(graph, sources));
  ShapeMap shapes = sources.shapes;
  for (const ValueInfo& input : SuppliedInputs(graph, sources)) {
    const auto file = sources.files.find(input.name);
    if (file == sources.files.end()) continue;
    BRAID_ASSIGN_OR_RETURN(const Tensor tensor, LoadInput(input, file->second));
    shapes[input.name].assign(tensor.shape().begin(), tensor.shape().end());
  }
  for (const ValueInfo& input : graph.defaulted_inputs()) {
    const auto given = shapes.extract(input.name);
    if (given && given.mapped() != input.Extents()) {
      return Invalid(Label(input), " has shape ", ShapeText(given.mapped()), ", but must be ",
                     input.ShapeText(), " like its default");
    }
  }
  return shapes;
}

ShapeMap ShapesOf(const TensorMap& tensors) {
  ShapeMap shapes;
  for (const auto& [name, tensor] : tensors) {
    shapes[name].assign(tensor.shape().begin(), tensor.shape().end());
  }
  return shapes;
}

SessionOptions SessionOptionsFor(const Graph& graph, const Options& options) {
  SessionOptions settings = options.session;
  for (const ValueInfo& input : graph.defaulted_inputs()) {
    if (options.inputs.Has(input.name)) settings.overrides.push_back(input.name);
  }
  settings.log = [](LogLevel level, std::string_view text) {
    if (level == LogLevel::kWarning) Note(absl::StrCat("warning: ", text));
  };
  settings.max_concurrent_runs = std::max(options.concurrency, 1);
  return settings;
}

}  // namespace braid::cli
