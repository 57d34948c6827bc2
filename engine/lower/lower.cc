#include "engine/lower/lower.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engine/core/prefetch.h"
#include "engine/graph/prefetch_operands.h"
#include "engine/lower/concat_windows.h"
#include "engine/lower/kernel_steps.h"
#include "engine/lower/program_builder.h"
#include "engine/lower/value_table.h"
#include "engine/ops/communication.h"
#include "engine/ops/generation.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

// The windows of a KV cache would move with every token, and the verifier would have to see each
// move.
std::vector<ValueId> ConcatsWithoutWindows(const Graph& graph, const Layouts& layouts) {
  std::vector<ValueId> joined;
  for (const auto& [input, output, strides] : layouts) {
    if (input != Layout::kNone && output != Layout::kNone)
      joined.push_back(graph.outputs[output].value);
  }
  for (const Node& node : graph.nodes) {
    if (node.Has("grows")) joined.push_back(node.outputs[0]);
  }
  return joined;
}

bool LieAlike(const BufferView& a, const BufferView& b) {
  return a.storage == b.storage && a.offset == b.offset && AreIdentical(a.desc, b.desc) &&
         a.footprint == b.footprint;
}

// It goes by stages: the inputs, each node, and the results.
class Lowering final : public ProgramReviser {
 public:
  Lowering(const Graph& graph, Device& device, ConstantStore& constants,
           std::span<const Memory> states, Fallback* fallback, Link* link, Layouts layouts,
           Chooser* chooser)
      : graph_(graph),
        device_(device),
        states_(states),
        link_(link),
        layouts_(std::move(layouts)),
        builder_(device, constants),
        values_(graph, builder_, constants, device.shares_host_memory()),
        windows_(graph, builder_, ConcatsWithoutWindows(graph, layouts_)),
        kernels_(graph, device, constants, fallback, link, chooser, builder_, values_, windows_) {}

  absl::StatusOr<Program> Run() {
    builder_.program().inputs.resize(graph_.inputs.size());
    builder_.program().outputs.resize(graph_.outputs.size());
    for (size_t stage = 0; stage < graph_.nodes.size() + 2; ++stage) {
      BRAID_RETURN_IF_ERROR(LowerStage(stage));
      if (const Node* node = NodeOf(stage)) {
        operands_.insert(operands_.end(), node->inputs.begin(), node->inputs.end());
        operands_.insert(operands_.end(), node->outputs.begin(), node->outputs.end());
      }
      stages_.push_back({builder_.cursor(), values_.added_in_stage(), operands_.size()});
    }
    if (link_ != nullptr) builder_.program().workload.share = link_->share();
    return builder_.Finish();
  }

  bool Revise(Program& program, std::vector<char> stale) override {
    // An empty tensor has no storage, so the others would be numbered differently.
    const auto is_as_empty = [&](const Program::Port& port, ValueId id) {
      const Dims& shape = graph_.facts(id).shape.value();
      return (port.desc.size() == 0) == (std::ranges::count(shape, 0) > 0);
    };
    if (!std::ranges::equal(program.inputs, graph_.inputs, is_as_empty) ||
        !std::ranges::equal(program.outputs, graph_.outputs, is_as_empty, {},
                            &Graph::Output::value)) {
      return false;
    }
    for (int storage : std::exchange(given_away_, {})) {
      program.workload.storages[storage].kind = BufferKind::kTemporary;
      program.homes[storage] = {};
    }
    windows_.Revise(stale);
    builder_.Reopen(std::move(program));
    PrefetchStale(stale);
    bool suits = Repeat(0);
    for (size_t stage = 1; suits && stage + 1 < stages_.size(); ++stage) {
      if (IsStale(stage, stale)) suits = RepeatNode(stage, stale);
    }
    suits = suits && Repeat(stages_.size() - 1);
    program = builder_.Finish();
    kernels_.ForgetKernels();
    return suits;
  }

 private:
  struct StageEnd {
    ProgramBuilder::Cursor cursor;
    size_t shared = 0;  // See ValueTable::added_in_stage.
    size_t operands = 0;
  };

  const Node* NodeOf(size_t stage) const {
    return stage > 0 && stage <= graph_.nodes.size() ? &graph_.nodes[stage - 1] : nullptr;
  }

  std::span<const ValueId> OperandsOf(size_t stage) const {
    return {operands_.data() + stages_[stage - 1].operands,
            operands_.data() + stages_[stage].operands};
  }

  bool IsStale(size_t stage, const std::vector<char>& stale) const {
    return std::ranges::any_of(OperandsOf(stage),
                               [&](ValueId id) { return id != kNoValue && stale[id] != 0; });
  }

  // A run of a large model leaves nothing of the graph or the program in the processor's caches.
  // The misses overlap here, and would follow one another while the nodes are lowered.
  void PrefetchStale(const std::vector<char>& stale) {
    due_.clear();
    for (size_t stage = 1; stage + 1 < stages_.size(); ++stage) {
      if (!IsStale(stage, stale)) continue;
      due_.push_back(stage);
      Prefetch(*NodeOf(stage));
      for (ValueId id : OperandsOf(stage)) {
        if (id == kNoValue) continue;
        Prefetch(graph_.values[id]);
        Prefetch(values_[id]);
      }
      builder_.PrefetchSteps(stages_[stage - 1].cursor, stages_[stage].cursor);
    }
    for (const size_t stage : due_) {
      const Node& node = *NodeOf(stage);
      PrefetchHeap(node.name, node.inputs, node.outputs);
      if (!node.attributes.empty()) Prefetch(*node.attributes.begin());
      for (ValueId id : OperandsOf(stage)) {
        if (id != kNoValue) PrefetchHeap(graph_.facts(id).shape.value());
      }
      builder_.PrefetchListsOfSteps(stages_[stage - 1].cursor, stages_[stage].cursor);
    }
  }

  absl::Status LowerStage(size_t stage) {
    values_.BeginStage(stage);
    if (const Node* node = NodeOf(stage)) return LowerNode(*node);
    if (stage == 0) return LowerInputs();
    for (int index = 0; index < std::ssize(graph_.outputs); ++index) {
      BRAID_RETURN_IF_ERROR(LowerOutput(index));
    }
    return LowerAssignments();
  }

  bool Repeat(size_t stage) {
    builder_.Seek(stage > 0 ? stages_[stage - 1].cursor : ProgramBuilder::Cursor());
    return LowerStage(stage).ok() && !builder_.diverged() &&
           builder_.cursor() == stages_[stage].cursor &&
           values_.added_in_stage() == stages_[stage].shared;
  }

  // Marks the outputs that come to lie elsewhere.
  bool RepeatNode(size_t stage, std::vector<char>& stale) {
    const std::vector<ValueId>& outputs = NodeOf(stage)->outputs;
    absl::InlinedVector<BufferView, 1> before;
    for (ValueId id : outputs) before.push_back(id != kNoValue ? *values_[id] : BufferView());
    if (!Repeat(stage)) return false;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] != kNoValue && !LieAlike(before[i], *values_[outputs[i]]))
        stale[outputs[i]] = 1;
    }
    return before[0].footprint.has_value() == values_[outputs[0]]->footprint.has_value();
  }

  absl::Status LowerInputs() {
    for (ValueId id : graph_.inputs) values_[id].reset();
    for (const Layout& layout : layouts_) BRAID_RETURN_IF_ERROR(AddLayout(layout));
    for (int index = 0; index < std::ssize(graph_.inputs); ++index) {
      const ValueId id = graph_.inputs[index];
      Program::Port& port = builder_.program().inputs[index];
      if (!builder_.is_reopened()) port.name = Name(id);
      port.desc = RowMajor(id);
      if (graph_.IsConstant(id) || values_[id]) continue;
      values_[id] = builder_.AddBuffer(Name(id), port.desc, BufferKind::kInput, {.index = index});
    }
    for (size_t index = 0; index < states_.size(); ++index) {
      const ValueId id = graph_.states[index].value;
      values_[id] =
          builder_.AddBuffer(Name(id), RowMajor(id), BufferKind::kState, {states_[index]});
    }
    return absl::OkStatus();
  }

  const std::string& Name(ValueId id) const { return values_.Name(id); }
  TensorDesc RowMajor(ValueId id) const { return values_.RowMajor(id); }

  // A cache is one storage. It is state to the plan, since it is both read and written.
  absl::Status AddLayout(const Layout& layout) {
    const bool is_input = layout.input != Layout::kNone;
    const bool is_output = layout.output != Layout::kNone;
    const ValueId id =
        is_output ? graph_.outputs[layout.output].value : graph_.inputs[layout.input];
    const std::string& name = is_output ? graph_.outputs[layout.output].name : Name(id);
    TensorDesc desc = RowMajor(id);
    // An output's buffer is checked against the program, so it may yet be of another shape.
    bool suits = layout.strides.size() == desc.shape.size();
    for (int axis = 0; suits && axis < desc.rank(); ++axis) {
      suits = layout.strides[axis] <= kMaxTensorBytes / std::max<int64_t>(desc.shape[axis], 1);
    }
    if (!suits) {
      return Invalid("\"", name, "\" is ", ShapeToString(desc.shape),
                     ", but its buffer has strides ", ShapeToString(layout.strides));
    }
    desc.strides = layout.strides;
    const BufferKind kind = !is_output ? BufferKind::kInput
                            : is_input ? BufferKind::kState
                                       : BufferKind::kOutput;
    const BufferView buffer = builder_.AddBuffer(
        name, desc, kind, {.index = is_output ? layout.output : layout.input, .has_layout = true});
    if (is_output) targets_[layout.output] = buffer;
    if (!is_input) return absl::OkStatus();
    const ValueId input = graph_.inputs[layout.input];
    desc.shape = RowMajor(input).shape;
    values_[input] =
        desc.size() > 0 ? BufferView{desc, buffer.storage} : BufferView{RowMajor(input)};
    if (is_output) caches_[id] = buffer;
    return absl::OkStatus();
  }

  absl::Status LowerNode(const Node& node) {
    if (!builder_.is_reopened()) PrefetchOperands(graph_, node);
    bool has_elements = false;
    for (ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      has_elements |= values_[id].emplace(BufferView{RowMajor(id)}).desc.size() > 0;
    }
    if (!has_elements || node.op == kElsewhereOp) return absl::OkStatus();
    const Schema& schema = SchemaOf(node);
    if (schema.kind == Schema::kView) return LowerView(node, schema);
    if (schema.kind == Schema::kConcat) return LowerConcat(node);
    if (schema.kind == Schema::kCommunication) return kernels_.AddCollective(node, schema);
    if (node.op == kWriteKvBlocksOp) {
      return kernels_.AddInPlace(node, schema, values_[node.inputs[PagedOperand::kCache]].value());
    }
    if (const auto cache = caches_.find(node.outputs[0]); cache != caches_.end()) {
      return kernels_.AddInPlace(node, schema, cache->second);
    }
    return kernels_.Add(node, schema);
  }

  absl::Status LowerView(const Node& node, const Schema& schema) {
    for (int output = 0; output < std::ssize(node.outputs); ++output) {
      if (!node.HasOutput(output) || values_[node.outputs[output]]->desc.size() == 0) continue;
      BRAID_ASSIGN_OR_RETURN(BufferView source, values_.Resident(node.inputs[0]));
      std::optional<View> view = schema.view(graph_, node, output, source.desc);
      if (!view) {
        BRAID_ASSIGN_OR_RETURN(source, values_.DenseRowMajor(node.inputs[0]));
        view = schema.view(graph_, node, output, source.desc);
      }
      values_[node.outputs[output]] = {view.value().desc, source.storage,
                                       source.offset + view->offset * DTypeSize(source.desc.dtype),
                                       source.footprint};
    }
    return absl::OkStatus();
  }

  absl::Status LowerConcat(const Node& node) {
    std::vector<BufferView> parts;
    for (ValueId id : node.inputs) {
      BRAID_ASSIGN_OR_RETURN(parts.emplace_back(), values_.Resident(id));
    }
    const ValueId id = node.outputs[0];
    if (const auto cache = caches_.find(id); cache != caches_.end()) {
      return Append(node, parts, cache->second);
    }
    if (const std::optional<BufferView> whole = windows_.Find(id))
      return Complete(node, parts, *whole);
    TensorDesc desc = RowMajor(id);
    const auto size = [](const BufferView& part) { return part.desc.size(); };
    if (const auto order = std::ranges::max_element(parts, {}, size)->desc.DenseOrder()) {
      desc = TensorDesc::Dense(desc.dtype, desc.shape, *order);
    }
    const BufferView whole = builder_.AddBuffer(Name(id), desc);
    values_[id] = whole;
    return builder_.Join(node, parts, node.Int("axis"), whole);
  }

  // Copies the parts that do not lie in their windows, with one step for each row of them.
  absl::Status Complete(const Node& node, std::span<const BufferView> parts,
                        const BufferView& whole) {
    values_[node.outputs[0]] = whole;
    const int64_t axis = node.Int("axis");
    size_t first = 0;   // Of the row.
    int64_t begin = 0;  // Along the axis.
    int64_t end = 0;
    const auto copy_row = [&](size_t last) {
      return begin == end ? absl::OkStatus()
                          : builder_.Join(node, parts.subspan(first, last - first), axis,
                                          whole.Window(axis, begin, end - begin));
    };
    for (size_t i = 0; i < parts.size(); ++i) {
      const int64_t extent = parts[i].desc.shape[axis];
      const BufferView window = whole.Window(axis, end, extent);
      if (parts[i].storage == window.storage && parts[i].offset == window.offset &&
          parts[i].desc.SameLayout(window.desc)) {
        BRAID_RETURN_IF_ERROR(copy_row(i));
        first = i + 1;
        begin = end + extent;
      }
      end += extent;
    }
    return copy_row(parts.size());
  }

  // The first part is where it belongs already.
  absl::Status Append(const Node& node, std::span<const BufferView> parts,
                      const BufferView& cache) {
    values_[node.outputs[0]] = cache;
    const int64_t axis = node.Int("axis");
    const int64_t past = parts[0].desc.shape[axis];
    BufferView rest = cache;
    rest.desc.shape[axis] -= past;
    rest.offset = past * cache.desc.strides[axis] * DTypeSize(cache.desc.dtype);
    if (rest.desc.size() == 0) return absl::OkStatus();
    return builder_.Join(node, parts.subspan(1), axis, rest);
  }

  absl::Status LowerOutput(int index) {
    const auto& [name, id] = graph_.outputs[index];
    const TensorDesc desc = RowMajor(id);
    Program::Port& port = builder_.program().outputs[index];
    if (!builder_.is_reopened()) port.name = name;
    port.desc = desc;
    if (desc.size() == 0) return absl::OkStatus();
    if (const auto target = targets_.find(index); target != targets_.end()) {
      BRAID_ASSIGN_OR_RETURN(const BufferView buffer, values_.Resident(id));
      if (buffer.storage == target->second.storage) return absl::OkStatus();
      if (builder_.IsKind(target->second, BufferKind::kState)) {
        return Unsupported("output \"", name, "\" cannot grow in place: it needs its own buffer");
      }
      return builder_.Move(kCopyOp, name, buffer, target->second);
    }
    const bool shared = device_.shares_host_memory();
    BRAID_ASSIGN_OR_RETURN(const BufferView buffer,
                           shared ? values_.Resident(id) : values_.DenseRowMajor(id));
    Storage& storage = builder_.storage(buffer);
    Program::Home& home = builder_.program().homes[buffer.storage];
    if (shared && storage.kind == BufferKind::kTemporary && storage.bytes == desc.bytes() &&
        buffer.desc.IsRowMajor()) {
      // The kernel writes straight into the caller's buffer.
      storage.kind = BufferKind::kOutput;
      home.index = index;
      given_away_.push_back(buffer.storage);
      return absl::OkStatus();
    }
    const BufferView target = builder_.AddBuffer(name, desc, BufferKind::kOutput, {.index = index});
    return builder_.Move(shared ? kCopyOp : kDownloadOp, name, buffer, target);
  }

  // Every source is ready before any state changes, so states can trade values.
  absl::Status LowerAssignments() {
    std::vector<std::pair<ValueId, BufferView>> assignments;
    for (const Graph::State& state : graph_.states) {
      if (state.next == kNoValue || state.initial.size() == 0 || kernels_.HasUpdated(state))
        continue;
      BRAID_ASSIGN_OR_RETURN(BufferView source, values_.Resident(state.next));
      if (builder_.IsKind(source, BufferKind::kState)) {
        BRAID_ASSIGN_OR_RETURN(
            source, values_.CopyOf(state.next, source, RowMajorOrder(source.desc.rank())));
      }
      assignments.emplace_back(state.value, source);
    }
    for (const auto& [id, source] : assignments) {
      BRAID_ASSIGN_OR_RETURN(const BufferView target, values_.Resident(id));
      BRAID_RETURN_IF_ERROR(builder_.Move(kCopyOp, Name(id), source, target));
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  Device& device_;
  const std::span<const Memory> states_;
  Link* const link_;
  const Layouts layouts_;
  ProgramBuilder builder_;
  ValueTable values_;
  ConcatWindows windows_;
  KernelSteps kernels_;
  std::vector<StageEnd> stages_;
  std::vector<ValueId> operands_;      // Each node's inputs and outputs.
  std::map<int, BufferView> targets_;  // By output, for those with a layout.
  std::map<ValueId, BufferView> caches_;
  std::vector<size_t> due_;      // The stages that PrefetchStale found.
  std::vector<int> given_away_;  // Temporaries that have become outputs.
};

}  // namespace

absl::StatusOr<Program> Lower(const Graph& graph, Device& device, ConstantStore& constants,
                              std::span<const Memory> states, Fallback* fallback, Link* link,
                              const Layouts& layouts, Chooser* chooser,
                              std::unique_ptr<ProgramReviser>* reviser) {
  auto lowering = std::make_unique<Lowering>(graph, device, constants, states, fallback, link,
                                             layouts, chooser);
  absl::StatusOr<Program> program = lowering->Run();
  if (program.ok() && reviser != nullptr) *reviser = std::move(lowering);
  return program;
}

}  // namespace braid::engine
