#include "engine/lower/program_builder.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/core/prefetch.h"
#include "engine/lower/kernel_request.h"
#include "engine/lower/recent_kernels.h"

namespace braid::engine {
namespace {

// Copies each input to its own part of the output.
class JoinKernel final : public Kernel {
 public:
  struct Part {
    std::shared_ptr<const Kernel> copy;
    int64_t offset = 0;
  };

  explicit JoinKernel(std::vector<Part> parts) : parts_(std::move(parts)) {}

  absl::Status Launch(Context& context, const LaunchArgs& args) const override {
    for (size_t i = 0; i < parts_.size(); ++i) {
      Region target = args.outputs[0];
      target.data += parts_[i].offset;
      BRAID_RETURN_IF_ERROR(parts_[i].copy->Launch(
          context, {args.inputs.subspan(i, 1), {&target, 1}, {}, args.faults}));
    }
    return absl::OkStatus();
  }

  int64_t held_bytes() const override {
    auto bytes = static_cast<int64_t>(sizeof(*this) + parts_.size() * sizeof(Part));
    for (const Part& part : parts_) bytes += part.copy->held_bytes() / part.copy.use_count();
    return bytes;
  }

 private:
  const std::vector<Part> parts_;
};

Program::Operand NoteUse(const BufferView& buffer, std::vector<Use>& uses) {
  const Program::Operand operand = buffer.operand();
  if (buffer.storage == Program::kNoStorage) return operand;
  const auto& [begin, end] = operand.span;
  uses.push_back(
      buffer.footprint.value_or(Use{buffer.storage, buffer.offset + begin, end - begin}));
  return operand;
}

}  // namespace

BufferView BufferView::Window(int64_t axis, int64_t start, int64_t extent) const {
  const int64_t step = desc.strides[axis] * DTypeSize(desc.dtype);
  BufferView window = *this;
  window.desc.shape[axis] = extent;
  window.offset += start * step;
  Use& own = window.footprint.value();
  own.offset = window.offset;
  own.bytes = extent * step;
  return window;
}

BufferView ProgramBuilder::AddBuffer(std::string_view name, const TensorDesc& desc, BufferKind kind,
                                     Program::Home home) {
  if (desc.size() == 0) return {desc};
  const int storage = static_cast<int>(cursor_.storages++);
  if (storage < std::ssize(program_.homes)) {
    Storage& old = program_.workload.storages[storage];
    old.kind = kind;
    old.bytes = desc.ByteSpan().end;
    old.on_host = false;
    program_.homes[storage] = std::move(home);
    return {desc, storage};
  }
  std::string unique(name);
  while (!names_->Take(unique)) absl::StrAppend(&unique, "#", storage);
  program_.workload.storages.push_back({std::move(unique), kind, desc.ByteSpan().end});
  program_.homes.push_back(std::move(home));
  return {desc, storage};
}

BufferView ProgramBuilder::AddHostBuffer(std::string_view name, const TensorDesc& desc,
                                         BufferKind kind, Program::Home home) {
  BufferView buffer = AddBuffer(name, desc, kind, std::move(home));
  if (buffer.storage != Program::kNoStorage) storage(buffer).on_host = true;
  return buffer;
}

void ProgramBuilder::AddStep(Task task, Program::Step step, std::span<const BufferView> inputs,
                             std::span<const BufferView> outputs, const BufferView& scratch) {
  step.inputs.reserve(inputs.size());
  task.reads.reserve(inputs.size());
  for (const BufferView& input : inputs) step.inputs.push_back(NoteUse(input, task.reads));
  for (const BufferView& output : outputs) {
    step.outputs.push_back(NoteUse(output, task.writes));
    if (output.storage != Program::kNoStorage) step.output_shapes.push_back(output.desc.shape);
  }
  step.scratch = NoteUse(scratch, task.writes);
  const size_t index = cursor_.steps++;
  if (!finished_) {
    program_.workload.tasks.push_back(std::move(task));
    program_.steps.push_back(std::move(step));
  } else if (index < positions_.size() &&
             program_.workload.tasks[positions_[index]].phase == task.phase) {
    program_.workload.tasks[positions_[index]] = std::move(task);
    program_.steps[positions_[index]] = std::move(step);
  } else {
    diverged_ = true;
  }
}

ProgramBuilder::SharedKernel ProgramBuilder::PrepareMove(std::string_view op,
                                                         const std::string& name,
                                                         const TensorDesc& from,
                                                         const TensorDesc& to) {
  const Node node{name, std::string(op), {0}, {1}};
  KernelRequest request(node, constants_, {{from}}, {to}, nullptr);
  KernelOr kernel = device_.Prepare(request);
  if (!kernel.ok()) return Annotate(node.Label(), kernel.status());
  return *std::move(kernel);
}

ProgramBuilder::SharedKernel ProgramBuilder::PrepareCopy(const std::string& name,
                                                         const TensorDesc& from,
                                                         const TensorDesc& to) {
  for (const CopiedAs& known : copies_) {
    if (known.kernel != nullptr && AreIdentical(known.from, from) && AreIdentical(known.to, to))
      return known.kernel;
  }
  BRAID_ASSIGN_OR_RETURN(std::shared_ptr<const Kernel> kernel,
                         PrepareMove(kCopyOp, name, from, to));
  copies_[next_copy_++ % copies_.size()] = {from, to, kernel};
  return kernel;
}

Phase ProgramBuilder::PhaseOfMove(std::string_view op, const BufferView& from,
                                  const BufferView& to) {
  if (op == kUploadOp && storage(from).kind == BufferKind::kInput) return Phase::kUpload;
  if (op == kDownloadOp && storage(to).kind == BufferKind::kOutput) return Phase::kDownload;
  return storage(to).kind == BufferKind::kState ? Phase::kCommit : Phase::kBody;
}

absl::Status ProgramBuilder::Move(std::string_view op, const std::string& name,
                                  const BufferView& from, const BufferView& to) {
  const TensorDesc block = TensorDesc::RowMajor(to.desc.dtype, {to.desc.size()});
  BRAID_ASSIGN_OR_RETURN(
      std::shared_ptr<const Kernel> kernel,
      op == kCopyOp ? PrepareCopy(name, from.desc, to.desc) : PrepareMove(op, name, block, block));
  AddStep({.name = name,
           .op = std::string(op),
           .role = op == kCopyOp ? Role::kCompute : Role::kCopy,
           .bytes_moved = 2 * static_cast<double>(to.desc.bytes()),
           .phase = PhaseOfMove(op, from, to)},
          {.kernel = std::move(kernel),
           .label = absl::StrCat(op, " of \"", name, "\" ", ShapeToString(to.desc.shape))},
          {&from, 1}, {&to, 1});
  return absl::OkStatus();
}

ProgramBuilder::SharedKernel ProgramBuilder::PrepareJoin(const Node& node,
                                                         std::span<const BufferView> parts,
                                                         int64_t axis, const TensorDesc& whole) {
  std::vector<JoinKernel::Part> copies;
  copies.reserve(parts.size());
  int64_t offset = 0;
  for (const BufferView& part : parts) {
    const TensorDesc target{whole.dtype, part.desc.shape, whole.strides};
    BRAID_ASSIGN_OR_RETURN(std::shared_ptr<const Kernel> copy,
                           PrepareCopy(node.name, part.desc, target));
    copies.push_back({std::move(copy), offset});
    offset += target.shape[axis] * target.strides[axis] * DTypeSize(target.dtype);
  }
  return std::make_shared<JoinKernel>(std::move(copies));
}

absl::Status ProgramBuilder::Join(const Node& node, std::span<const BufferView> parts, int64_t axis,
                                  const BufferView& whole) {
  std::vector<BufferView> inputs;
  std::ranges::copy_if(parts, std::back_inserter(inputs),
                       [](const BufferView& part) { return part.desc.size() > 0; });
  BRAID_ASSIGN_OR_RETURN(std::shared_ptr<const Kernel> kernel,
                         PrepareJoin(node, inputs, axis, whole.desc));
  AddStep({.name = node.name,
           .op = node.op,
           .bytes_moved = 2 * static_cast<double>(whole.desc.bytes())},
          {.kernel = std::move(kernel), .label = node.Label()}, inputs, {&whole, 1});
  return absl::OkStatus();
}

void ProgramBuilder::PrefetchSteps(Cursor begin, Cursor end) const {
  for (size_t i = begin.steps; i < end.steps; ++i) {
    Prefetch(program_.workload.tasks[positions_[i]]);
    Prefetch(program_.steps[positions_[i]]);
  }
  for (size_t i = begin.storages; i < end.storages; ++i) {
    Prefetch(program_.workload.storages[i]);
    Prefetch(program_.homes[i]);
  }
}

void ProgramBuilder::PrefetchListsOfSteps(Cursor begin, Cursor end) const {
  for (size_t i = begin.steps; i < end.steps; ++i) {
    const Task& task = program_.workload.tasks[positions_[i]];
    const Program::Step& step = program_.steps[positions_[i]];
    PrefetchHeap(task.name, task.reads, task.writes, step.inputs, step.outputs, step.label);
  }
}

Program ProgramBuilder::Finish() {
  if (std::exchange(finished_, true)) return std::move(program_);
  names_ = std::make_unique<TakenNames>();
  positions_.resize(program_.steps.size());
  std::iota(positions_.begin(), positions_.end(), 0);
  if (std::ranges::is_sorted(program_.workload.tasks, {}, &Task::phase)) return std::move(program_);
  std::vector<Task> tasks = std::exchange(program_.workload.tasks, {});
  std::vector<Program::Step> steps = std::exchange(program_.steps, {});
  std::vector<size_t> order = positions_;
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(tasks[i].phase, i); });
  program_.workload.tasks.reserve(tasks.size());
  program_.steps.reserve(tasks.size());
  for (size_t i : order) {
    positions_[i] = program_.steps.size();
    program_.workload.tasks.push_back(std::move(tasks[i]));
    program_.steps.push_back(std::move(steps[i]));
  }
  return std::move(program_);
}

}  // namespace braid::engine
