// Runs a small model on ever new shapes, and compares the growth of resident memory with that of
// Session::memory(). See docs/internals/cpu.md.
//
//   footprint lstm|resize|conv [CACHE_LIMIT_MIB]

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iostream>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "braid/braid.h"
#include "tools/benchmarks/measure.h"

namespace braid::benchmarks {
namespace {

constexpr double kMebibyte = 1 << 20;

struct Traffic {
  Graph graph;
  int requests = 0;
  std::function<std::vector<int64_t>(int64_t request)> shape;
  SessionOptions options = {.devices = "cpu"};
};

Tensor Filled(const std::vector<int64_t>& shape) {
  const Tensor tensor = Must(Tensor::Allocate(kFloat32, shape));
  std::ranges::fill(tensor.values<float>(), 0.01F);
  return tensor;
}

Traffic Lstm() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"length", 1, 16});
  g.Output("y",
           g.Op("LSTM", {x, g.Constant(Filled({1, 64, 16})), g.Constant(Filled({1, 64, 16}))}));
  return {Must(g.Build()),
          130,
          [](int64_t request) { return std::vector<int64_t>{50 + 15 * request, 1, 16}; },
          {.devices = "cpu", .memory_limit = 16'000'000}};
}

Traffic Resize() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {1, 1, "length"});
  const Value scales = g.Constant(Must(Tensor::FromValues<float>({3}, {1, 1, 2})));
  g.Output("y", g.Op("Resize", {x, Value(), scales}, {{"mode", "linear"}}));
  return {Must(g.Build()), 1500,
          [](int64_t request) { return std::vector<int64_t>{1, 1, 100'000 + request}; }};
}

// The depthwise layers run on oneDNN, which generates code for each size.
Traffic Conv() {
  using Ints = std::vector<int64_t>;
  GraphBuilder g;
  Value x = g.Input("x", kFloat32, {1, 3, "height", "width"});
  int64_t channels = 3;
  for (const int64_t next : {16, 24, 32, 48, 64, 96}) {
    x = g.Relu(g.Op("Conv", {x, g.Constant(Filled({next, channels, 1, 1}))}));
    const int64_t stride = next % 32 == 0 ? 2 : 1;
    x = g.Op("Conv", {x, g.Constant(Filled({next, 1, 3, 3}))},
             {{"group", next}, {"pads", Ints(4, 1)}, {"strides", Ints(2, stride)}});
    channels = next;
  }
  g.Output("y", x);
  return {Must(g.Build()), 900, [](int64_t request) {
            return Ints{1, 3, 64 + 3 * (request % 30), 64 + 3 * (request / 30)};
          }};
}

struct Resident {
  double all = 0;   // In MiB.
  double data = 0;  // Without the pages of files, such as the code that runs page in.
};

// Without what glibc keeps of freed blocks, such as the requests' own inputs and outputs.
Resident MeasureResident() {
  malloc_trim(0);
  double size = 0;
  double resident = 0;
  double of_files = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> of_files;
  const double page = static_cast<double>(sysconf(_SC_PAGESIZE)) / kMebibyte;
  return {resident * page, (resident - of_files) * page};
}

void Serve(const Traffic& traffic) {
  const Session session = Must(Session::Create(traffic.graph, traffic.options));
  double first_data = 0;
  double first_counted = 0;
  std::cout << "requests  resident  data growth  memory()'s growth  caches (MiB)\n";
  for (int request = 0; request < traffic.requests; ++request) {
    Must(session.Run({{"x", Filled(traffic.shape(request))}}));
    const MemoryUsage usage = session.memory();
    const auto [resident, data] = MeasureResident();
    const double counted = static_cast<double>(usage.total()) / kMebibyte;
    if (request == 0) {
      first_data = data;
      first_counted = counted;
    }
    if ((request + 1) % (traffic.requests / 5) != 0) continue;
    std::cout << absl::StrFormat("%8d %9.1f %12.2f %18.2f %7.2f\n", request + 1, resident,
                                 data - first_data, counted - first_counted,
                                 static_cast<double>(usage.caches) / kMebibyte);
  }
}

int Main(int argc, char** argv) {
  const std::string_view model = argc > 1 ? argv[1] : "";
  if (model != "lstm" && model != "resize" && model != "conv") {
    std::cerr << "usage: footprint lstm|resize|conv [CACHE_LIMIT_MIB]\n";
    return 2;
  }
  Traffic traffic = model == "lstm" ? Lstm() : model == "resize" ? Resize() : Conv();
  if (argc > 2) traffic.options.cache_limit = std::strtoll(argv[2], nullptr, 10) << 20;
  Serve(traffic);
  return 0;
}

}  // namespace
}  // namespace braid::benchmarks

int main(int argc, char** argv) { return braid::benchmarks::Main(argc, argv); }
