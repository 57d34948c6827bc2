#include "engine/compile/held_bytes.h"

#include <string>
#include <vector>

namespace braid::engine {
namespace {

constexpr int64_t kPerBlock = 16;
// A node of a CUDA Graph, with the copy of its arguments.
constexpr int64_t kPerCapturedStep = 4096;

int64_t HeapBytes(const std::string& text) {
  return text.capacity() > std::string().capacity() ? std::ssize(text) + kPerBlock : 0;
}

template <class T>
int64_t HeapBytes(const std::vector<T>& list) {
  return list.capacity() > 0 ? static_cast<int64_t>(list.capacity() * sizeof(T)) + kPerBlock : 0;
}

template <class... Parts>
int64_t SumOfHeapBytes(const Parts&... parts) {
  return (HeapBytes(parts) + ...);
}

}  // namespace

int64_t HeldBytes(const Graph& graph) {
  int64_t bytes = SumOfHeapBytes(graph.values, graph.nodes);
  for (const auto& [name, facts] : graph.values) {
    bytes += HeapBytes(name) + (facts.shape ? HeapBytes(*facts.shape) : 0);
  }
  constexpr int64_t kPerAttribute = sizeof(Attributes::value_type) + 4 * kPerBlock;
  for (const Node& node : graph.nodes) {
    bytes += SumOfHeapBytes(node.name, node.op, node.inputs, node.outputs) +
             std::ssize(node.attributes) * kPerAttribute;
  }
  return bytes;
}

int64_t HeldBytes(const Workload& workload) {
  int64_t bytes = SumOfHeapBytes(workload.storages, workload.tasks);
  for (const Storage& storage : workload.storages) bytes += HeapBytes(storage.name);
  for (const Task& task : workload.tasks) {
    bytes += SumOfHeapBytes(task.name, task.op, task.reads, task.writes, task.in_place);
  }
  return bytes;
}

int64_t HeldBytes(const Arrangement& arrangement) {
  const auto& [schedule, placement, waits] = arrangement;
  int64_t bytes = SumOfHeapBytes(schedule.stream_of, schedule.order, placement.offsets, waits);
  for (const std::vector<int>& own : waits) bytes += HeapBytes(own);
  return bytes;
}

int64_t HeldBytes(const Executable& executable) {
  const Program& program = executable.program;
  int64_t bytes = HeldBytes(program.workload) +
                  SumOfHeapBytes(program.steps, program.homes, program.inputs, program.outputs,
                                 executable.event_of, executable.shortcut_of, executable.captures);
  for (const Program::Step& step : program.steps) {
    bytes += SumOfHeapBytes(step.inputs, step.outputs, step.label, step.holds);
    bytes += step.kernel->held_bytes() / step.kernel.use_count();
  }
  for (const auto* ports : {&program.inputs, &program.outputs}) {
    for (const Program::Port& port : *ports) bytes += HeapBytes(port.name);
  }
  if (executable.arrangement.use_count() == 1) bytes += HeldBytes(*executable.arrangement);
  if (!executable.captures.empty()) bytes += std::ssize(program.steps) * kPerCapturedStep;
  return bytes;
}

}  // namespace braid::engine
