#include "engine/runtime/lower.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engine/ops/communication.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/runtime/concat_windows.h"
#include "engine/runtime/custom_kernel.h"
#include "engine/runtime/kernel_request.h"
#include "engine/runtime/program_builder.h"
#include "engine/runtime/value_table.h"

namespace braid::engine {
namespace {

// The storages that a kernel's first output may overwrite.
std::vector<int> InPlaceDonors(const KernelRequest& request, const std::vector<Item>& inputs,
                               const Item& output) {
  std::vector<int> donors;
  std::vector<int> barred = {Program::kNoStorage};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool suits = request.inputs()[i].in_place && inputs[i].offset == 0 &&
                       inputs[i].desc.SameLayout(output.desc);
    (suits ? donors : barred).push_back(inputs[i].storage);
  }
  std::erase_if(donors, [&](int storage) { return std::ranges::count(barred, storage) > 0; });
  return donors;
}

class Lowering {
 public:
  Lowering(const Graph& graph, Device& device, ConstantStore& constants, Fallback* fallback,
           Link* link, Chooser* chooser)
      : graph_(graph),
        device_(device),
        constants_(constants),
        fallback_(fallback),
        link_(link),
        chooser_(chooser),
        builder_(device, constants),
        values_(graph, builder_, constants, device.shares_host_memory()) {}

  absl::StatusOr<Program> Run(std::span<const Memory> states, const Layouts& layouts) && {
    for (const Layout& layout : layouts) BRAID_RETURN_IF_ERROR(AddLayout(layout));
    for (int index = 0; index < std::ssize(graph_.inputs); ++index) {
      const ValueId id = graph_.inputs[index];
      builder_.program().inputs.push_back({Name(id), RowMajor(id)});
      if (graph_.IsConstant(id) || values_[id]) continue;
      values_[id] = builder_.AddItem(Name(id), RowMajor(id), BufferKind::kInput, {.index = index});
    }
    for (size_t index = 0; index < states.size(); ++index) {
      const ValueId id = graph_.states[index].value;
      values_[id] = builder_.AddItem(Name(id), RowMajor(id), BufferKind::kState, {states[index]});
    }
    std::vector<ValueId> grown;
    grown.reserve(caches_.size());
    for (const auto& [id, item] : caches_) grown.push_back(id);
    windows_.emplace(graph_, builder_, grown);
    for (const Node& node : graph_.nodes) BRAID_RETURN_IF_ERROR(LowerNode(node));
    for (int index = 0; index < std::ssize(graph_.outputs); ++index) {
      BRAID_RETURN_IF_ERROR(LowerOutput(index));
    }
    BRAID_RETURN_IF_ERROR(LowerAssignments());
    if (link_ != nullptr) builder_.program().workload.share = link_->share();
    return std::move(builder_).Finish();
  }

 private:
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
    const Item item = builder_.AddItem(
        name, desc, kind, {.index = is_output ? layout.output : layout.input, .has_layout = true});
    if (is_output) targets_[layout.output] = item;
    if (!is_input) return absl::OkStatus();
    const ValueId input = graph_.inputs[layout.input];
    desc.shape = RowMajor(input).shape;
    values_[input] = desc.size() > 0 ? Item{desc, item.storage} : Item{RowMajor(input)};
    if (is_output) caches_[id] = item;
    return absl::OkStatus();
  }

  absl::Status LowerNode(const Node& node) {
    bool has_elements = false;
    for (ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      values_[id] = Item{RowMajor(id)};
      has_elements |= RowMajor(id).size() > 0;
    }
    if (!has_elements || node.op == kElsewhereOp) return absl::OkStatus();
    const Schema& schema = SchemaOf(node);
    if (schema.kind == Schema::kView) return LowerView(node, schema);
    if (schema.kind == Schema::kConcat) return LowerConcat(node);
    if (schema.kind == Schema::kCommunication) return LowerCollective(node, schema);
    return LowerKernel(node, schema);
  }

  absl::Status LowerView(const Node& node, const Schema& schema) {
    for (int output = 0; output < std::ssize(node.outputs); ++output) {
      if (!node.HasOutput(output) || RowMajor(node.outputs[output]).size() == 0) continue;
      BRAID_ASSIGN_OR_RETURN(Item source, values_.Resident(node.inputs[0]));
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
    std::vector<Item> parts;
    for (ValueId id : node.inputs) {
      BRAID_ASSIGN_OR_RETURN(parts.emplace_back(), values_.Resident(id));
    }
    const ValueId id = node.outputs[0];
    if (const auto cache = caches_.find(id); cache != caches_.end()) {
      return Append(node, parts, cache->second);
    }
    if (const std::optional<Item> whole = windows_->Find(id)) return Complete(node, parts, *whole);
    TensorDesc desc = RowMajor(id);
    const auto size = [](const Item& part) { return part.desc.size(); };
    if (const auto order = std::ranges::max_element(parts, {}, size)->desc.DenseOrder()) {
      desc = TensorDesc::Dense(desc.dtype, desc.shape, *order);
    }
    const Item whole = builder_.AddItem(Name(id), desc);
    values_[id] = whole;
    return builder_.Join(node, parts, node.Int("axis"), whole);
  }

  // Copies the parts that do not lie in their windows, with one step for each row of them.
  absl::Status Complete(const Node& node, std::span<const Item> parts, const Item& whole) {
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
      const Item window = whole.Window(axis, end, extent);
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
  absl::Status Append(const Node& node, std::span<const Item> parts, const Item& cache) {
    values_[node.outputs[0]] = cache;
    const int64_t axis = node.Int("axis");
    const int64_t past = parts[0].desc.shape[axis];
    Item rest = cache;
    rest.desc.shape[axis] -= past;
    rest.offset = past * cache.desc.strides[axis] * DTypeSize(cache.desc.dtype);
    if (rest.desc.size() == 0) return absl::OkStatus();
    return builder_.Join(node, parts.subspan(1), axis, rest);
  }

  KernelRequest MakeRequest(const Node& node, bool on_host) {
    std::vector<KernelRequest::Input> inputs;
    inputs.reserve(node.inputs.size());
    for (ValueId id : node.inputs) {
      if (id == kNoValue) {
        inputs.push_back({.ignored = true});
        continue;
      }
      const std::optional<Item>& item = values_[id];
      const bool as_it_lies = item && (!on_host || item->desc.DenseOrder());
      inputs.push_back({as_it_lies ? item->desc : RowMajor(id), graph_.facts(id).constant});
    }
    std::vector<TensorDesc> outputs;
    outputs.reserve(node.outputs.size());
    for (ValueId id : node.outputs) outputs.push_back(id != kNoValue ? RowMajor(id) : TensorDesc());
    return {node, on_host ? fallback_->constants() : constants_, std::move(inputs),
            std::move(outputs), on_host ? nullptr : chooser_};
  }

  std::string Label(const Node& node) const {
    std::string label = node.Label();
    std::string_view separator = " on ";
    for (ValueId id : node.inputs) {
      if (id == kNoValue) continue;
      absl::StrAppend(&label, std::exchange(separator, ", "), ShapeToString(RowMajor(id).shape));
    }
    return label;
  }

  absl::Status LowerKernel(const Node& node, const Schema& schema) {
    KernelRequest request = MakeRequest(node, false);
    request.OfferWindow(
        [&](const Shape& order) { return windows_->StridesFor(node.outputs[0], order); });
    KernelOr kernel = PrepareOn(device_, request);
    if (fallback_ == nullptr || !absl::IsUnimplemented(kernel.status())) {
      return AddKernel(node, schema, request, std::move(kernel), false);
    }
    KernelRequest on_host = MakeRequest(node, true);
    kernel = fallback_->Prepare(on_host);
    return AddKernel(node, schema, on_host, std::move(kernel), true);
  }

  absl::Status LowerCollective(const Node& node, const Schema& schema) {
    const bool staged = link_->IsStaged(device_);
    KernelRequest request = MakeRequest(node, staged);
    BRAID_ASSIGN_OR_RETURN(Collective collective, link_->Settle(request));
    BRAID_RETURN_IF_ERROR(AddKernel(node, schema, request,
                                    link_->MakeKernel(device_, collective, Label(node)), staged));
    Task& task = builder_.program().workload.tasks.back();
    if (!staged) task.role = link_->role();
    task.flops = 0;
    task.bytes_moved = BusBytes(collective, link_->share().ranks);
    task.collective = std::move(collective);
    return absl::OkStatus();
  }

  absl::Status AddKernel(const Node& node, const Schema& schema, const KernelRequest& request,
                         KernelOr kernel, bool on_host) {
    if (!kernel.ok()) return Annotate(Label(node), kernel.status());
    const auto add_item = [&](std::string_view name, const TensorDesc& desc) {
      return on_host ? builder_.AddHostItem(name, desc) : builder_.AddItem(name, desc);
    };
    Task task{.name = node.name, .op = node.op, .role = on_host ? Role::kFallback : Role::kCompute};
    const TensorDesc& result = request.output(0);
    task.flops = static_cast<double>(result.size());
    if (schema.flops_per_element != nullptr) task.flops *= schema.flops_per_element(graph_, node);

    std::vector<Item> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const KernelRequest::Input& wish = request.inputs()[i];
      BRAID_ASSIGN_OR_RETURN(const Item item,
                             on_host ? values_.ProvideOnHost(node.inputs[i], wish, *fallback_)
                                     : values_.Provide(node.inputs[i], wish));
      inputs.push_back(item);
      const TensorDesc::Span span = item.desc.ByteSpan();
      const int64_t most = schema.picks_elements ? result.bytes() : span.end - span.begin;
      task.bytes_moved += static_cast<double>(std::min(item.desc.bytes(), most));
    }
    std::vector<Item> outputs(node.outputs.size());
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      if (!node.HasOutput(i)) continue;
      const ValueId id = node.outputs[i];
      if (i == 0 && request.takes_window()) {
        outputs[i] = windows_->Place(id, request.output_order());
      } else {
        outputs[i] = add_item(Name(id), request.output(i));
        if (i == 0) task.in_place = InPlaceDonors(request, inputs, outputs[i]);
      }
      values_[id] = outputs[i];
      task.bytes_moved += static_cast<double>(outputs[i].desc.bytes());
    }
    const Item scratch =
        add_item(absl::StrCat(node.name, ":scratch"), RawBytes(request.scratch_bytes()));
    builder_.AddStep(std::move(task), {.kernel = *std::move(kernel), .label = Label(node)}, inputs,
                     outputs, scratch);
    return absl::OkStatus();
  }

  absl::Status LowerOutput(int index) {
    const auto& [name, id] = graph_.outputs[index];
    const TensorDesc desc = RowMajor(id);
    builder_.program().outputs.push_back({name, desc});
    if (desc.size() == 0) return absl::OkStatus();
    if (const auto target = targets_.find(index); target != targets_.end()) {
      BRAID_ASSIGN_OR_RETURN(const Item item, values_.Resident(id));
      if (item.storage == target->second.storage) return absl::OkStatus();
      if (builder_.IsKind(target->second, BufferKind::kState)) {
        return Unsupported("output \"", name, "\" cannot grow in place: it needs its own buffer");
      }
      return builder_.Move(kCopyOp, name, item, target->second);
    }
    const bool shared = device_.shares_host_memory();
    BRAID_ASSIGN_OR_RETURN(const Item item,
                           shared ? values_.Resident(id) : values_.DenseRowMajor(id));
    Storage& storage = builder_.storage(item);
    if (shared && storage.kind == BufferKind::kTemporary && storage.bytes == desc.bytes() &&
        item.desc.IsRowMajor()) {
      // The kernel writes straight into the caller's buffer.
      storage.kind = BufferKind::kOutput;
      builder_.program().homes[item.storage].index = index;
      return absl::OkStatus();
    }
    const Item target = builder_.AddItem(name, desc, BufferKind::kOutput, {.index = index});
    return builder_.Move(shared ? kCopyOp : kDownloadOp, name, item, target);
  }

  // Every source is ready before any state changes, so states can trade values.
  absl::Status LowerAssignments() {
    std::vector<std::pair<ValueId, Item>> assignments;
    for (const Graph::State& state : graph_.states) {
      if (state.next == kNoValue || state.initial.size() == 0) continue;
      BRAID_ASSIGN_OR_RETURN(Item source, values_.Resident(state.next));
      if (builder_.IsKind(source, BufferKind::kState)) {
        BRAID_ASSIGN_OR_RETURN(
            source, values_.CopyOf(state.next, source, RowMajorOrder(source.desc.rank())));
      }
      assignments.emplace_back(state.value, source);
    }
    for (const auto& [id, source] : assignments) {
      BRAID_ASSIGN_OR_RETURN(const Item target, values_.Resident(id));
      BRAID_RETURN_IF_ERROR(builder_.Move(kCopyOp, Name(id), source, target));
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  Device& device_;
  ConstantStore& constants_;
  Fallback* const fallback_;
  Link* const link_;
  Chooser* const chooser_;
  ProgramBuilder builder_;
  ValueTable values_;
  std::optional<ConcatWindows> windows_;  // Once the caches are known.
  std::map<int, Item> targets_;           // By output, for those with a layout.
  std::map<ValueId, Item> caches_;
};

}  // namespace

absl::StatusOr<Program> Lower(const Graph& graph, Device& device, ConstantStore& constants,
                              std::span<const Memory> states, Fallback* fallback, Link* link,
                              const Layouts& layouts, Chooser* chooser) {
  return Lowering(graph, device, constants, fallback, link, chooser).Run(states, layouts);
}

}  // namespace braid::engine
