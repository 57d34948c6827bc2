// Times the requests of one model, alone and while another fills the cores. Prints JSON.
//
//   urgent MODEL INPUTS.npz OTHER_MODEL OTHER_INPUTS.npz

#include <atomic>
#include <chrono>
#include <iostream>
#include <random>
#include <thread>
#include <vector>

#include "braid/braid.h"
#include "nlohmann/json.hpp"
#include "tools/benchmarks/measure.h"
#include "tools/cli/inputs.h"

namespace braid::benchmarks {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr int kRequests = 500;
constexpr int kOtherCallers = 2;

struct Served {
  Served(const char* model, const char* file, const Session* share_with)
      : graph(Must(LoadOnnx(model))),
        session(Must(Session::Create(graph, {.devices = "cpu", .share_with = share_with}))) {
    cli::Options options;
    options.inputs.collection = file;
    inputs = Must(cli::MakeInputs(graph, Must(cli::ResolveInputs(graph, options)).inputs));
    Must(session.Run(inputs));
  }

  const Graph graph;
  const Session session;
  TensorMap inputs;
};

// Requests come 5 to 15 ms after the last reply. `other` may be null.
nlohmann::json Serve(const Served& served, Priority priority, const Served* other, int requests) {
  std::atomic<int> other_runs = 0;
  std::vector<std::jthread> callers;
  for (int i = 0; other != nullptr && i < kOtherCallers; ++i) {
    callers.emplace_back([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++other_runs) Must(other->session.Run(other->inputs));
    });
  }
  std::mt19937 random(1);
  std::uniform_real_distribution<double> pause(5, 15);
  std::vector<double> times;
  const Clock::time_point first = Clock::now();
  for (int i = 0; i < requests; ++i) {
    std::this_thread::sleep_for(Milliseconds(pause(random)));
    const Clock::time_point start = Clock::now();
    Must(served.session.Run(served.inputs, {.priority = priority}));
    times.push_back(Milliseconds(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return {
      {"median_ms", Median(times)},
      {"p99_ms", times[times.size() * 99 / 100]},
      {"other_runs_per_second", 1000 * other_runs / Milliseconds(Clock::now() - first).count()}};
}

}  // namespace
}  // namespace braid::benchmarks

int main(int argc, char** argv) {
  using braid::Priority;
  using braid::benchmarks::kRequests;
  using braid::benchmarks::Served;
  if (argc != 5) {
    std::cerr << "usage: urgent MODEL INPUTS.npz OTHER_MODEL OTHER_INPUTS.npz\n";
    return 2;
  }
  const Served served(argv[1], argv[2], nullptr);
  const Served other(argv[3], argv[4], &served.session);
  std::cout << nlohmann::json{{"alone", Serve(served, Priority::kUrgent, nullptr, kRequests / 2)},
                              {"urgent", Serve(served, Priority::kUrgent, &other, kRequests)},
                              {"normal", Serve(served, Priority::kNormal, &other, kRequests / 5)}}
            << "\n";
}
