#include "engine/execute/executor.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/core/host_tensor.h"
#include "engine/execute/enqueuer.h"
#include "engine/execute/shortcuts.h"

namespace braid::engine {
namespace {

FaultSink FaultsOf(const Frame& frame, uint32_t task = 0) {
  auto* const words = reinterpret_cast<uint32_t*>(frame.error_words.get());
  return {words, task, words + 1};
}

std::byte* BaseOf(const Executable& executable, const Frame& frame, size_t storage) {
  const Program::Home& home = executable.program.homes[storage];
  switch (executable.program.workload.storages[storage].kind) {
    case BufferKind::kTemporary:
      return (executable.program.workload.storages[storage].on_host ? frame.host_arena.data()
                                                                    : frame.arena.get()) +
             executable.arrangement->placement.offsets[storage];
    case BufferKind::kInput:
      return frame.binding.input_data(home.index);
    case BufferKind::kOutput:
      return frame.binding.output_data(home.index);
    default:
      return home.has_layout ? frame.binding.output_data(home.index) : home.memory.get();
  }
}

// Points every step's arguments at this run's memory.
void BindArguments(const Executable& executable, Place place, Frame& frame) {
  const Program& program = executable.program;
  frame.bases.resize(program.homes.size());
  for (size_t i = 0; i < frame.bases.size(); ++i) frame.bases[i] = BaseOf(executable, frame, i);
  TakeShortcuts(executable, place, frame);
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
    frame.args[task] = {locate_all(step.inputs), locate_all(step.outputs), locate(step.scratch),
                        FaultsOf(frame, task)};
  }
}

// The label of the step that writes the most temporary bytes. The program has such a step.
const std::string& HungriestStep(const Program& program) {
  const Workload& workload = program.workload;
  const auto appetite = [&](const Task& task) {
    int64_t bytes = 0;
    for (const Use& use : task.writes) {
      if (workload.storages[use.storage].kind == BufferKind::kTemporary) bytes += use.bytes;
    }
    return bytes;
  };
  return program
      .steps[std::ranges::max_element(workload.tasks, {}, appetite) - workload.tasks.begin()]
      .label;
}

// Adds what the error word knows to the status of a run that has drained.
absl::Status ExplainFault(const Program& program, uint32_t word, const absl::Status& status) {
  if (word == 0) return status;
  if (word == FaultSink().Code(Fault::kOutOfTime)) return OutOfTime();
  if (word == FaultSink().Code(Fault::kCancelled)) return Cancelled();
  const std::string& label = program.steps[word >> FaultSink::kFaultBits].label;
  switch (static_cast<Fault>(word % (1U << FaultSink::kFaultBits))) {
    case Fault::kIndexOutOfRange:
      return absl::OutOfRangeError(absl::StrCat(label, ": an index is out of range"));
    case Fault::kDivisionByZero:
      return absl::OutOfRangeError(absl::StrCat(label, ": integer division by zero"));
    case Fault::kBadValue:
      return Invalid(label, ": an input holds a value that the operator does not allow");
    default:
      return Annotate(label, status.ok() ? absl::InternalError("the launch failed") : status);
  }
}

}  // namespace

absl::Status Executor::Reserve(const Executable& executable, Frame& frame, const RunOptions& run) {
  if (absl::Status status = frames_.Reserve(frame, executable.arena_bytes(), run); !status.ok()) {
    if (absl::IsCancelled(status) || absl::IsDeadlineExceeded(status)) return status;
    return Annotate(absl::StrCat("temporary memory, of which ", HungriestStep(executable.program),
                                 " needs the most"),
                    status);
  }
  BRAID_RETURN_IF_ERROR(
      frame.host_arena.Reserve(device_, executable.arrangement->placement.host_arena_bytes));
  if (frame.error_words == nullptr) {
    BRAID_ASSIGN_OR_RETURN(frame.error_words,
                           device_.Allocate(2 * sizeof(uint32_t), MemoryUse::kShared));
  }
  *FaultsOf(frame).word = *FaultsOf(frame).gpu_word = 0;
  while (frame.events.size() < Enqueuer::EventsFor(executable)) {
    BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Event> event, device_.CreateEvent(/*timed=*/false));
    frame.events.push_back(std::move(event));
  }
  const std::vector<Role>& roles = executable.arrangement->schedule.streams;
  frame.contexts.clear();
  for (auto role = roles.begin(); role != roles.end(); ++role) {
    const int nth = static_cast<int>(std::count(roles.begin(), role, *role));
    BRAID_ASSIGN_OR_RETURN(
        Context* const context,
        contexts_.Get(device_, *role, frame.index * kMaxStreams + nth, frame.is_urgent));
    frame.contexts.push_back(context);
    while (*role == Role::kCommunication && std::ssize(after_collectives_) < max_frames_ + 2) {
      BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Event> event, device_.CreateEvent(/*timed=*/false));
      after_collectives_.push_back(std::move(event));
    }
  }
  return absl::OkStatus();
}

absl::Status Executor::Allocate(const Executable& executable, Frame& frame, const RunOptions& run) {
  BRAID_RETURN_IF_ERROR(Reserve(executable, frame, run));
  BindArguments(executable, device_.place(), frame);
  return absl::OkStatus();
}

absl::Status Executor::Drain(const Executable& executable, Frame& frame, absl::Status enqueued) {
  absl::Status drained = device_.Synchronize(frame.contexts);
  // A library that meets a lost device first reports only that its call failed.
  if (absl::IsUnavailable(drained)) return drained;
  enqueued.Update(drained);
  return ExplainFault(executable.program, FaultsOf(frame).First(), enqueued);
}

absl::Status Executor::Run(const Executable& executable, Frame& frame, const RunOptions& options,
                           Timeline* timeline) {
  BRAID_RETURN_IF_ERROR(CheckNotEnded(options));
  BRAID_RETURN_IF_ERROR(Allocate(executable, frame, options));
  if (timeline == nullptr || timeline->full()) {
    BRAID_RETURN_IF_ERROR(EnqueueAndWait(executable, frame, nullptr, options));
    return Commit(executable, frame, nullptr);
  }
  BRAID_ASSIGN_OR_RETURN(const Trace trace, Trace::Create(device_, executable));
  const double offset = timeline->Now();
  BRAID_RETURN_IF_ERROR(EnqueueAndWait(executable, frame, &trace, options));
  BRAID_RETURN_IF_ERROR(Commit(executable, frame, &trace));
  return timeline->Add(trace, executable, device_.place(), offset);
}

absl::Status Executor::InOrderOfRuns(const Executable& executable, const Frame& frame,
                                     absl::FunctionRef<absl::Status()> enqueue) {
  const std::vector<Role>& roles = executable.arrangement->schedule.streams;
  const auto stream = std::ranges::find(roles, Role::kCommunication);
  if (stream == roles.end()) return enqueue();
  Context& context = *frame.contexts[stream - roles.begin()];
  const auto latest = [&]() -> Event& {
    return *after_collectives_[runs_with_collectives_ % after_collectives_.size()];
  };
  BRAID_RETURN_IF_ERROR(context.Wait(latest()));
  BRAID_RETURN_IF_ERROR(enqueue());
  ++runs_with_collectives_;
  return context.Record(latest());
}

absl::Status Executor::EnqueueAndWait(const Executable& executable, Frame& frame,
                                      const Trace* trace, const RunOptions& options,
                                      absl::FunctionRef<void()> on_enqueued) {
  const FaultSink faults = FaultsOf(frame);
  const absl::Cleanup release = [&] {
    if (options.deadline) watchdog_.Release(faults);
    // Had the run been ended just after its last step, the commit would be skipped.
    for (Fault fault : {Fault::kOutOfTime, Fault::kCancelled}) {
      if (*faults.word == faults.Code(fault)) *faults.word = 0;
    }
  };
  const std::stop_callback on_stop(options.stop, [&] { faults.Report(Fault::kCancelled); });
  Enqueuer enqueuer(device_, executable, frame, trace);
  const absl::Status enqueued = CatchOutOfMemory([&] {
    if (options.deadline) {
      if (Watchdog::Clock::now() >= *options.deadline) faults.Report(Fault::kOutOfTime);
      BRAID_RETURN_IF_ERROR(watchdog_.Watch(faults, *options.deadline));
    }
    return InOrderOfRuns(executable, frame, [&] { return enqueuer.UpToCommit(options.stream); });
  });
  if (enqueued.ok()) on_enqueued();
  if (link_ != nullptr) link_->Await(enqueued);
  return Drain(executable, frame, enqueued);
}

absl::Status Executor::Commit(const Executable& executable, Frame& frame, const Trace* trace) {
  if (!executable.TasksOf(Phase::kCommit).empty()) {
    Enqueuer enqueuer(device_, executable, frame, trace);
    BRAID_RETURN_IF_ERROR(
        Drain(executable, frame, CatchOutOfMemory([&] { return enqueuer.Commit(); })));
  }
  frame.binding.DeliverOutputs();
  return absl::OkStatus();
}

absl::Status Executor::AwaitStream(void* stream) {
  if (device_.accelerator() == nullptr) {
    return Invalid("a stream was given, but the session runs on ", device_.place().ToString());
  }
  BRAID_ASSIGN_OR_RETURN(const std::unique_ptr<Event> ready, device_.CreateEvent(/*timed=*/false));
  BRAID_ASSIGN_OR_RETURN(Context* const context, contexts_.Get(device_, Role::kCopy, 0));
  BRAID_RETURN_IF_ERROR(
      Annotate("the caller's stream", device_.accelerator()->RecordOn(stream, *ready)));
  BRAID_RETURN_IF_ERROR(context->Wait(*ready));
  return device_.Synchronize({&context, 1});
}

absl::Status Executor::Start(const Executable& executable, Frame& frame,
                             const RunOptions& options) {
  void* const stream = options.stream.value();
  BRAID_RETURN_IF_ERROR(Allocate(executable, frame, options));
  Enqueuer enqueuer(device_, executable, frame, nullptr);
  const absl::Status status = CatchOutOfMemory([&] {
    BRAID_RETURN_IF_ERROR(enqueuer.UpToCommit(stream));
    return enqueuer.HoldUp(stream);
  });
  return status.ok() ? status : Drain(executable, frame, status);
}

absl::Status Executor::Finish(const Executable& executable, Frame& frame) {
  BRAID_RETURN_IF_ERROR(Drain(executable, frame, absl::OkStatus()));
  frame.binding.DeliverOutputs();
  return absl::OkStatus();
}

std::optional<size_t> FaultyTask(const Frame& frame) {
  const uint32_t word = FaultsOf(frame).First();
  return word != 0 ? std::optional<size_t>(word >> FaultSink::kFaultBits) : std::nullopt;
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
