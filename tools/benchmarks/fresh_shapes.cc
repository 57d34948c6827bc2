// Times requests that a session has never seen, each against the same request repeated at once.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <functional>
#include <iostream>
#include <numeric>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "braid/braid.h"
#include "nlohmann/json.hpp"
#include "tools/benchmarks/measure.h"
#include "tools/cli/errors.h"
#include "tools/cli/inputs.h"
#include "tools/cli/timing.h"

namespace braid::benchmarks {
namespace {

constexpr std::string_view kUsage = R"(usage: fresh_shapes MODEL TRAFFIC [FLAG VALUE]...
TRAFFIC is one of:
  --requests DIR          each .npz in the folder is a request
  --dim NAME=N|LOW:HIGH   generated inputs, no two of the same shapes; repeatable
  --decode N              a token at a time, after a prompt of N
FLAG is --runs (200 at most by default), --device, --threads or --parallel.
)";

// Each call of the result runs the same request. It is empty once there are no more.
using Request = std::function<void()>;
using Traffic = std::function<Request()>;

Request RunOf(const Session& session, TensorMap inputs) {
  return [&session, inputs = std::move(inputs)] { Check(session.Run(inputs).status()); };
}

Traffic FromFiles(const Session& session, const Graph& graph, const std::string& folder) {
  std::set<std::string> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".npz") paths.insert(entry.path());
  }
  if (paths.empty()) Check(cli::Invalid(folder, " has no .npz file"));
  return [&session, &graph, paths]() mutable -> Request {
    if (paths.empty()) return nullptr;
    cli::Options options;
    options.inputs.collection = paths.extract(paths.begin()).value();
    options = Must(cli::ResolveInputs(graph, options));
    return RunOf(session, Must(cli::MakeInputs(graph, options.inputs)));
  };
}

Traffic Generated(const Session& session, const Graph& graph, const cli::Options& options) {
  // After so many draws in a row of shapes that have been seen, there are taken to be no others.
  constexpr int kMostAttempts = 2000;
  const cli::InputSources sources = Must(cli::ResolveInputs(graph, options)).inputs;
  return [&session, draws = sources.draws, fixed = Must(cli::MakeInputs(graph, sources)),
          seen = std::set<ShapeMap>(), run = int64_t{0}]() mutable -> Request {
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      TensorMap inputs = Must(draws.ForRun(run++, fixed));
      if (seen.insert(cli::ShapesOf(inputs)).second) return RunOf(session, std::move(inputs));
    }
    return nullptr;
  };
}

// A decoder with the usual names. On one rank its KV cache grows in place.
class Decoder {
 public:
  Decoder(const Session& session, int64_t prompt, int64_t capacity)
      : session_(session), count_(prompt) {
    for (const ValueInfo& input : session.inputs()) {
      if (!input.name.starts_with(kPast)) continue;
      const int64_t room = session.ranks() == 1 ? capacity : 0;
      caches_.Set(input.name, Must(session.Allocate(
                                  input.dtype, {1, Extent(input, 1), room, Extent(input, 3)})));
    }
  }

  // The request before must have run.
  Request Next() {
    const int64_t past = total_;
    const int64_t count = std::exchange(count_, 1);
    total_ += count;
    std::vector<int64_t> positions(count);
    std::iota(positions.begin(), positions.end(), past);
    const TensorMap tokens = {{"input_ids", Row(positions)},
                              {"position_ids", Row(positions)},
                              {"attention_mask", Row(std::vector<int64_t>(total_, 1))}};
    TensorMap inputs;
    for (const ValueInfo& input : session_.inputs()) inputs.Set(input.name, tokens[input.name]);
    const ValueInfo& logits = session_.outputs().front();
    TensorMap outputs = {{logits.name, Touched(logits.dtype, {1, count, Extent(logits, 2)})}};
    for (const auto& [name, cache] : TensorMap(caches_)) {
      Tensor next = cache;
      if (session_.ranks() > 1) {
        next = Touched(cache.dtype(), {1, cache.shape()[1], total_, cache.shape()[3]});
        caches_.Set(name, next);
      }
      inputs.Set(name, Must(cache.Slice(2, 0, past)));
      outputs.Set("present" + name.substr(kPast.size()), Must(next.Slice(2, 0, total_)));
    }
    return [this, inputs, outputs] { Check(session_.RunInto(inputs, outputs)); };
  }

 private:
  static constexpr std::string_view kPast = "past_key_values";

  static int64_t Extent(const ValueInfo& value, size_t axis) {
    const bool has_axis = value.shape && axis < value.shape->size();
    const int64_t extent = has_axis ? (*value.shape)[axis].extent().value_or(0) : 0;
    if (extent == 0) Check(cli::Invalid(value.name, " has no fixed extent on axis ", axis));
    return extent;
  }

  // The first of two runs would otherwise pay for the pages of the caller's buffers.
  static Tensor Touched(DType dtype, std::vector<int64_t> shape) {
    const Tensor tensor = Must(Tensor::Allocate(dtype, std::move(shape)));
    std::memset(tensor.data(), 0, tensor.bytes());
    return tensor;
  }

  static Tensor Row(const std::vector<int64_t>& values) {
    return Must(Tensor::FromValues({1, std::ssize(values)}, values));
  }

  const Session& session_;
  TensorMap caches_;
  int64_t count_;  // The tokens of the next request.
  int64_t total_ = 0;
};

struct Cost {
  void Add(const Request& request) {
    const std::clock_t start = std::clock();
    const cli::Stopwatch watch;
    request();
    ms += watch.ms();
    cpu_ms += 1000 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  }

  double ms = 0;
  double cpu_ms = 0;  // Of all threads.
};

// The first request also packs the weights, so it is reported apart.
void Measure(const Session& session, const Traffic& next, int most) {
  Cost first;
  Cost fresh;
  Cost repeated;
  first.Add(next());
  int runs = 0;
  for (Request request; runs < most && (request = next()); ++runs) {
    fresh.Add(request);
    repeated.Add(request);
  }
  if (runs == 0) Check(cli::Invalid("the traffic has only one request"));
  if (session.rank() != 0) return;
  std::cout << nlohmann::ordered_json{{"requests", runs},
                                      {"ratio", fresh.ms / repeated.ms},
                                      {"cpu_ratio", fresh.cpu_ms / repeated.cpu_ms},
                                      {"fresh_ms", fresh.ms / runs},
                                      {"repeated_ms", repeated.ms / runs},
                                      {"fresh_cpu_ms", fresh.cpu_ms / runs},
                                      {"repeated_cpu_ms", repeated.cpu_ms / runs},
                                      {"first_run_ms", first.ms},
                                      {"plans_built", session.plans_built()},
                                      {"cache_bytes", session.memory().caches},
                                      {"peak_rss_bytes", cli::PeakResidentBytes()}}
            << "\n";
}

int Main(const std::vector<std::string>& args) {
  cli::Options options;
  std::string folder;
  int prompt = 0;
  int runs = 200;
  bool understood = args.size() % 2 == 1;
  for (size_t i = 1; understood && i < args.size(); i += 2) {
    const std::string& flag = args[i];
    const std::string& value = args[i + 1];
    if (flag == "--requests") {
      folder = value;
    } else if (flag == "--dim") {
      options.inputs.dims.insert(Must(cli::ParseDim(value)));
    } else if (flag == "--device") {
      options.session.devices = value;
    } else if (flag == "--parallel" && (value == "data" || value == "tensor")) {
      options.session.parallel = value == "data" ? Parallel::kData : Parallel::kTensor;
    } else {
      int* const count = flag == "--decode"    ? &prompt
                         : flag == "--runs"    ? &runs
                         : flag == "--threads" ? &options.session.threads
                                               : nullptr;
      understood = count != nullptr && absl::SimpleAtoi(value, count) && *count > 0;
    }
  }
  const bool kinds[] = {!folder.empty(), !options.inputs.dims.empty(), prompt > 0};
  if (!understood || std::ranges::count(kinds, true) != 1) {
    std::cerr << kUsage;
    return 2;
  }
  const Graph graph = Must(LoadOnnx(args[0]));
  const Session session = Must(Session::Create(graph, options.session));
  if (prompt > 0) {
    Decoder decoder(session, prompt, int64_t{prompt} + runs);
    Measure(session, [&] { return decoder.Next(); }, runs);
  } else {
    Measure(session,
            folder.empty() ? Generated(session, graph, options) : FromFiles(session, graph, folder),
            runs);
  }
  return 0;
}

}  // namespace
}  // namespace braid::benchmarks

int main(int argc, char** argv) { return braid::benchmarks::Main({argv + 1, argv + argc}); }
