#include "engine/runtime/executor.h"

#include <algorithm>
#include <span>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/runtime/trace.h"

namespace braid::engine {
namespace {

uint32_t* ErrorWord(const Frame& frame) {
  return reinterpret_cast<uint32_t*>(frame.error_word.get());
}

std::byte* BaseOf(const Executable& executable, const Frame& frame, size_t storage) {
  const Program::Home& home = executable.program.homes[storage];
  switch (executable.program.workload.storages[storage].kind) {
    case BufferKind::kTemporary:
      return frame.arena.get() + executable.arrangement->placement.offsets[storage];
    case BufferKind::kInput:
      return static_cast<std::byte*>(frame.binding.inputs()[home.index].data());
    case BufferKind::kOutput:
      return static_cast<std::byte*>(frame.binding.outputs()[home.index].data());
    default:
      return home.memory.get();
  }
}

// Points every step's arguments at this run's memory.
void BindArguments(const Executable& executable, Frame& frame) {
  const Program& program = executable.program;
  frame.bases.resize(program.homes.size());
  for (size_t i = 0; i < frame.bases.size(); ++i) frame.bases[i] = BaseOf(executable, frame, i);
  const auto locate = [&](const Program::Operand& operand) -> Region {
    if (operand.storage == Program::kNoStorage) return {};
    std::byte* data = frame.bases[operand.storage] + operand.offset;
    return {data, data + operand.span.begin, data + operand.span.end};
  };
  frame.regions.resize(executable.operands);
  Region* next = frame.regions.data();
  const auto locate_all = [&](const std::vector<Program::Operand>& operands) {
    const std::span<const Region> regions(next, operands.size());
    next = std::ranges::transform(operands, next, locate).out;
    return regions;
  };
  frame.args.resize(program.steps.size());
  for (uint32_t task = 0; task < program.steps.size(); ++task) {
    const Program::Step& step = program.steps[task];
    frame.args[task] = {locate_all(step.inputs),
                        locate_all(step.outputs),
                        locate(step.scratch),
                        {ErrorWord(frame), task}};
  }
}

absl::Status Enqueue(const Executable& executable, Frame& frame, std::span<const int> tasks,
                     const Trace* trace) {
  const Arrangement& arrangement = *executable.arrangement;
  for (int task : tasks) {
    Context& context = *frame.contexts[arrangement.schedule.stream_of[task]];
    for (int awaited : arrangement.waits[task]) {
      BRAID_RETURN_IF_ERROR(context.Wait(*frame.events[executable.event_of[awaited]]));
    }
    if (trace != nullptr) BRAID_RETURN_IF_ERROR(context.Record(trace->start(task)));
    const Program::Step& step = executable.program.steps[task];
    if (absl::Status status = context.Launch(*step.kernel, frame.args[task]); !status.ok()) {
      return Annotate(step.label, status);
    }
    if (trace != nullptr) BRAID_RETURN_IF_ERROR(context.Record(trace->end(task)));
    if (const int event = executable.event_of[task]; event != Executable::kNoEvent) {
      BRAID_RETURN_IF_ERROR(context.Record(*frame.events[event]));
    }
  }
  return absl::OkStatus();
}

// Adds what the error word knows to the status of a run that has drained.
absl::Status ExplainFault(const Program& program, uint32_t word, const absl::Status& status) {
  if (word == 0) return status;
  const std::string& label = program.steps[word >> FaultSink::kFaultBits].label;
  switch (static_cast<Fault>(word % (1U << FaultSink::kFaultBits))) {
    case Fault::kIndexOutOfRange:
      return absl::OutOfRangeError(absl::StrCat(label, ": an index is out of range"));
    case Fault::kDivisionByZero:
      return absl::OutOfRangeError(absl::StrCat(label, ": integer division by zero"));
    default:
      return Annotate(label, status.ok() ? absl::InternalError("the launch failed") : status);
  }
}

}  // namespace

absl::Status Executor::Equip(const Executable& executable, Frame& frame) {
  BRAID_RETURN_IF_ERROR(frames_.Reserve(frame, executable.arena_bytes()));
  if (frame.error_word == nullptr) {
    BRAID_ASSIGN_OR_RETURN(frame.error_word,
                           device_.Allocate(sizeof(uint32_t), MemoryUse::kShared));
  }
  *ErrorWord(frame) = 0;
  while (std::ssize(frame.events) < executable.events) {
    BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Event> event, device_.CreateEvent(/*timed=*/false));
    frame.events.push_back(std::move(event));
  }
  const std::vector<Role>& roles = executable.arrangement->schedule.streams;
  frame.contexts.clear();
  for (auto role = roles.begin(); role != roles.end(); ++role) {
    const int nth = static_cast<int>(std::count(roles.begin(), role, *role));
    BRAID_ASSIGN_OR_RETURN(Context* const context,
                           contexts_.Get(device_, *role, frame.index * kMaxStreams + nth));
    frame.contexts.push_back(context);
  }
  return absl::OkStatus();
}

absl::Status Executor::Run(const Executable& executable, Frame& frame, std::string* trace) {
  BRAID_RETURN_IF_ERROR(Equip(executable, frame));
  BindArguments(executable, frame);
  std::optional<Trace> timeline;
  if (trace != nullptr) {
    BRAID_ASSIGN_OR_RETURN(timeline, Trace::Create(device_, executable));
  }
  const std::span<const int> order = executable.arrangement->schedule.order;
  const auto first_commit = std::ranges::partition_point(
      order, [&](int task) { return !executable.program.workload.tasks[task].commits; });
  for (const std::span<const int> tasks :
       {std::span(order.begin(), first_commit), std::span(first_commit, order.end())}) {
    if (tasks.empty()) continue;
    absl::Status status = CatchOutOfMemory([&] {
      if (timeline && tasks.begin() == order.begin()) {
        BRAID_RETURN_IF_ERROR(timeline->Begin(frame.contexts));
      }
      return Enqueue(executable, frame, tasks, timeline ? &*timeline : nullptr);
    });
    status.Update(device_.Synchronize(frame.contexts));
    BRAID_RETURN_IF_ERROR(ExplainFault(executable.program, *ErrorWord(frame), status));
  }
  frame.binding.DeliverOutputs();
  if (timeline) {
    BRAID_ASSIGN_OR_RETURN(*trace, timeline->ToJson(executable, device_.place()));
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorMap> AllocateOutputs(const Program& program) {
  TensorMap outputs;
  for (const auto& [name, desc] : program.outputs) {
    const absl::StatusOr<Tensor> tensor = AllocateTensor(desc.dtype, desc.shape);
    if (!tensor.ok()) return Annotate(absl::StrCat("output \"", name, "\""), tensor.status());
    outputs.Set(name, *tensor);
  }
  return outputs;
}

}  // namespace braid::engine
