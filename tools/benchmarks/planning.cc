// How the time to create a session and build its first plan grows with the number of nodes.
//
//   planning [SMALL LARGE [ROUNDS]]
//
// The graphs are seeded tangles of element-wise operators, in which thousands of values are alive
// at once. Each figure is the median of new processes, so that none inherits another's heap. It is
// the calling thread's processor time, which other processes disturb least.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "braid/braid.h"
#include "tools/benchmarks/measure.h"

namespace braid::benchmarks {
namespace {

constexpr int kAnywhere = std::numeric_limits<int>::max();

// A node's first operand is one of the latest `reach` values, and its second is any earlier one.
Graph Tangle(int nodes, int reach) {
  std::mt19937 random(1);
  GraphBuilder g;
  std::vector<Value> values = {g.Input("x", kFloat32, {8, 8})};
  std::vector<bool> unread = {true};
  int unread_count = 1;
  const auto pick = [&](int latest) {
    const size_t index = values.size() - 1 - random() % std::min<size_t>(values.size(), latest);
    if (unread[index]) --unread_count;
    unread[index] = false;
    return values[index];
  };
  // The values that nothing reads are summed at the end, so that no node is dead.
  while (std::ssize(values) + unread_count - 2 < nodes) {
    const Value first = pick(reach);
    const int kind = static_cast<int>(random() % 4);
    values.push_back(kind == 0   ? g.Tanh(first)
                     : kind == 1 ? g.Mul(first, pick(kAnywhere))
                                 : g.Add(first, pick(kAnywhere)));
    unread.push_back(true);
    ++unread_count;
  }
  Value sum = values.back();
  for (size_t index = 0; index + 1 < values.size(); ++index) {
    if (unread[index]) sum = g.Add(sum, values[index]);
  }
  g.Output("y", sum);
  return Must(g.Build());
}

double ThreadMilliseconds() {
  timespec now = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e3 * static_cast<double>(now.tv_sec) + 1e-6 * static_cast<double>(now.tv_nsec);
}

double TimePlanning(int nodes, int reach, int streams) {
  int ends[2] = {};
  double ms = 0;
  const pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child == 0) {
    const Graph graph = Tangle(nodes, reach);
    const double start = ThreadMilliseconds();
    const Session session = Must(Session::Create(graph, {.devices = "cpu", .streams = streams}));
    const Plan plan = Must(session.PlanForShapes({}));
    ms = ThreadMilliseconds() - start;
    std::_Exit(write(ends[1], &ms, sizeof(ms)) == sizeof(ms) ? 0 : 2);
  }
  if (child < 0 || close(ends[1]) != 0 || read(ends[0], &ms, sizeof(ms)) != sizeof(ms)) {
    std::cerr << "error: a measurement's process failed\n";
    std::exit(2);
  }
  close(ends[0]);
  waitpid(child, nullptr, 0);
  return ms;
}

void Report(int small, int large, int rounds) {
  std::cout << absl::StrFormat("%-13s %7s %9d %9d %7s\n", "first operand", "streams", small, large,
                               "growth")
            << std::flush;
  for (int reach : {kAnywhere, 8}) {
    for (int streams : {1, 2, 4, 0}) {
      std::vector<double> ms[2];
      for (int round = 0; round < rounds; ++round) {
        ms[0].push_back(TimePlanning(small, reach, streams));
        ms[1].push_back(TimePlanning(large, reach, streams));
      }
      const double first = Median(ms[0]);
      const double second = Median(ms[1]);
      std::cout << absl::StrFormat("%-13s %7s %6.1f ms %6.1f ms %6.1fx\n",
                                   reach == kAnywhere ? "anywhere" : "recent",
                                   streams == 0 ? "auto" : std::to_string(streams), first, second,
                                   second / first)
                << std::flush;
    }
  }
}

}  // namespace
}  // namespace braid::benchmarks

int main(int argc, char** argv) {
  int numbers[] = {5000, 50000, 5};
  bool understood = argc == 1 || argc == 3 || argc == 4;
  for (int i = 1; understood && i < argc; ++i) {
    understood = absl::SimpleAtoi(argv[i], &numbers[i - 1]) && numbers[i - 1] > 0;
  }
  if (!understood) {
    std::cerr << "usage: planning [SMALL LARGE [ROUNDS]]\n";
    return 2;
  }
  braid::benchmarks::Report(numbers[0], numbers[1], numbers[2]);
}
