#include "engine/lower/kernel_steps.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "engine/core/deferred.h"
#include "engine/core/dtype.h"
#include "engine/lower/custom_kernel.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/ops/separable_conv.h"

namespace braid::engine {
namespace {

// The storages that a kernel's first output may overwrite.
std::vector<int> InPlaceDonors(const KernelRequest& request, const std::vector<BufferView>& inputs,
                               const BufferView& output) {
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

// See Task::matmul_bits.
int MatmulBits(const Node& node, const KernelRequest& request) {
  if (!HasTrait(node, Schema::kMatMul | Schema::kConv | Schema::kAttention)) return 0;
  const DType dtype = request.input(0).dtype;
  return IsFloat(dtype) ? static_cast<int>(8 * DTypeSize(dtype)) : 0;
}

// See Program::Step::holds.
std::string FusedParts(const Node& node, const Schema& schema) {
  std::string parts;
  const auto add = [&](std::string_view part) {
    absl::StrAppend(&parts, parts.empty() ? "" : " + ", part);
  };
  if (schema.with_epilogue == node.op) {
    add(schema.Is(Schema::kConv) ? "Conv" : "MatMul");
    for (const std::string_view addend : {"bias", "residual"}) {
      if (OperandOf(node, addend) != kNoValue) add(addend);
    }
    if (node.String("activation") != "none") add(node.String("activation"));
    if (node.Has("min") || node.Has("max")) add("Clip");
    if (OperandOf(node, "y_scale") != kNoValue) add("QuantizeLinear");
  }
  if (node.op == kSeparableConvOp) {
    if (node.HasInput(SeparableOperand::kExpansion)) add("1x1 Conv");
    add("depthwise Conv");
    if (node.HasInput(SeparableOperand::kProjection)) add("1x1 Conv");
    if (node.HasInput(SeparableOperand::kResidual)) add("residual");
  }
  if (schema.kind == Schema::kFused && node.Has("ops")) {
    add(absl::StrReplaceAll(node.String("ops"), {{" ", " + "}}));
  }
  return parts;
}

}  // namespace

KernelRequest KernelSteps::MakeRequest(const Node& node, bool on_host) {
  std::vector<KernelRequest::Input> inputs;
  inputs.reserve(node.inputs.size());
  for (ValueId id : node.inputs) {
    if (id == kNoValue) {
      inputs.push_back({.ignored = true});
      continue;
    }
    const std::optional<BufferView>& buffer = values_[id];
    const bool as_it_lies = buffer && (!on_host || buffer->desc.DenseOrder());
    inputs.push_back({as_it_lies ? buffer->desc : values_.RowMajor(id), graph_.facts(id).constant});
  }
  std::vector<TensorDesc> outputs;
  outputs.reserve(node.outputs.size());
  for (ValueId id : node.outputs)
    outputs.push_back(id != kNoValue ? values_.RowMajor(id) : TensorDesc());
  return {node, on_host ? fallback_->constants() : constants_, std::move(inputs),
          std::move(outputs), on_host ? nullptr : chooser_};
}

std::string KernelSteps::Label(const Node& node) const {
  std::string label = node.Label();
  label.reserve(label.size() + 24 * node.inputs.size());
  std::string_view separator = " on [";
  for (ValueId id : node.inputs) {
    if (id == kNoValue) continue;
    label += std::exchange(separator, ", [");
    std::string_view comma;
    for (const Dim& extent : graph_.facts(id).shape.value()) {
      absl::StrAppend(&label, std::exchange(comma, ", "), extent.number());
    }
    label += ']';
  }
  return label;
}

absl::Status KernelSteps::Add(const Node& node, const Schema& schema) {
  KernelRequest request = MakeRequest(node, false);
  // A state is row-major, and a kernel's result follows its operands.
  for (int i = 0; updates_.contains(node.outputs[0]) && i < std::ssize(node.inputs); ++i) {
    if (request.input(i).IsRowMajor() || !request.input(i).DenseOrder()) continue;
    BRAID_RETURN_IF_ERROR(request.RequireRowMajor(i));
  }
  const bool may_share = builder_.is_reopened() && node.custom == nullptr &&
                         !updates_.contains(node.outputs[0]) && !windows_.IsPart(node.outputs[0]);
  std::vector<KernelRequest::Input> asked;
  if (may_share) {
    if (const RecentKernels::Prepared* alike = recent_.Find(request)) {
      return AddKernel(node, schema, alike->request, alike->kernel, false);
    }
    asked = request.inputs();
  } else {
    request.OfferWindow(
        [&](const Shape& order) { return windows_.StridesFor(node.outputs[0], order); });
  }
  absl::StatusOr<std::shared_ptr<const Kernel>> kernel = PrepareOn(device_, request);
  if (may_share && kernel.ok()) recent_.Add(std::move(asked), {request, *kernel});
  if (fallback_ == nullptr || !absl::IsUnimplemented(kernel.status())) {
    return AddKernel(node, schema, request, std::move(kernel), false);
  }
  KernelRequest on_host = MakeRequest(node, true);
  const absl::Status why = kernel.status();
  kernel = fallback_->Prepare(on_host, why);
  return AddKernel(node, schema, on_host, std::move(kernel), true);
}

absl::Status KernelSteps::AddInPlace(Node node, const Schema& schema, const BufferView& cache) {
  node.attributes["in_place"] = 1;
  KernelRequest request = MakeRequest(node, false);
  request.FixOutput(cache.desc);
  KernelOr kernel = PrepareOn(device_, request);
  return AddKernel(node, schema, request, std::move(kernel), false, std::nullopt, &cache);
}

absl::Status KernelSteps::AddCollective(const Node& node, const Schema& schema) {
  const bool staged = link_->IsStaged(device_);
  KernelRequest request = MakeRequest(node, staged);
  BRAID_ASSIGN_OR_RETURN(Collective collective, link_->Settle(request));
  KernelOr kernel = link_->MakeKernel(device_, collective, Label(node));
  return AddKernel(node, schema, request, std::move(kernel), staged, std::move(collective));
}

bool KernelSteps::HasUpdated(const Graph::State& state) {
  return updates_.contains(state.next) &&
         values_[state.next].value().storage == values_[state.value].value().storage;
}

// Finds memory for a node's first output.
BufferView KernelSteps::PlaceResult(const Node& node, const KernelRequest& request,
                                    const std::vector<BufferView>& inputs, Task& task) {
  const ValueId id = node.outputs[0];
  const TensorDesc& desc = request.output(0);
  if (const auto update = updates_.find(id); update != updates_.end()) {
    task.phase = Phase::kCommit;
    BufferView state = values_[update->second].value();
    bool suits = desc.IsRowMajor();
    for (size_t i = 0; i < inputs.size(); ++i) {
      suits &= inputs[i].storage != state.storage || request.inputs()[i].in_place;
    }
    if (suits) return state;
  } else if (request.takes_window()) {
    return windows_.Place(id, request.output_order());
  } else if (task.role == Role::kCompute && SchemaOf(node).kind != Schema::kCommunication) {
    if (std::optional<BufferView> window = windows_.PlaceFlat(id, desc)) return *std::move(window);
  }
  const BufferView buffer = task.role == Role::kFallback
                                ? builder_.AddHostBuffer(values_.Name(id), desc)
                                : builder_.AddBuffer(values_.Name(id), desc);
  task.in_place = InPlaceDonors(request, inputs, buffer);
  return buffer;
}

absl::Status KernelSteps::AddKernel(const Node& node, const Schema& schema,
                                    const KernelRequest& request,
                                    absl::StatusOr<std::shared_ptr<const Kernel>> kernel,
                                    bool on_host, std::optional<Collective> collective,
                                    const BufferView* cache) {
  if (!kernel.ok()) return Annotate(Label(node), kernel.status());
  const auto add_buffer = [&](std::string_view name, const TensorDesc& desc) {
    return on_host ? builder_.AddHostBuffer(name, desc) : builder_.AddBuffer(name, desc);
  };
  Task task{.name = node.name, .op = node.op, .role = on_host ? Role::kFallback : Role::kCompute};
  const TensorDesc& result = request.output(0);
  task.flops = static_cast<double>(result.size());
  if (schema.flops_per_element != nullptr) task.flops *= schema.flops_per_element(graph_, node);
  if (!on_host) task.matmul_bits = MatmulBits(node, request);

  std::vector<BufferView> inputs;
  inputs.reserve(node.inputs.size());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const KernelRequest::Input& wish = request.inputs()[i];
    BRAID_RETURN_IF_ERROR(CheckElements(wish.constant));
    BRAID_ASSIGN_OR_RETURN(BufferView buffer,
                           on_host ? values_.ProvideOnHost(node.inputs[i], wish, *fallback_)
                                   : values_.Provide(node.inputs[i], wish));
    // A collective's operand is dense, and it must declare exactly those bytes as one range. The
    // footprint of a Concat's window may be several runs, or more than a view of it holds.
    if (schema.kind == Schema::kCommunication) buffer.footprint.reset();
    inputs.push_back(buffer);
    const TensorDesc::Span span = buffer.desc.ByteSpan();
    const int64_t most = schema.picks_elements ? result.bytes() : span.end - span.begin;
    task.bytes_moved += static_cast<double>(std::min(buffer.desc.bytes(), most));
  }
  std::vector<BufferView> outputs(node.outputs.size());
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    if (!node.HasOutput(i)) continue;
    const ValueId id = node.outputs[i];
    std::optional<BufferView> buffer;
    if (i == 0) {
      buffer = cache != nullptr ? *cache : PlaceResult(node, request, inputs, task);
    } else if (!on_host) {
      buffer = windows_.PlaceFlat(id, request.output(i));
    }
    outputs[i] = buffer ? *buffer : add_buffer(values_.Name(id), request.output(i));
    values_[id] = outputs[i];
    task.bytes_moved += static_cast<double>(outputs[i].desc.bytes());
  }
  if (cache != nullptr) {
    // Only the new tokens move.
    task.flops = static_cast<double>(request.input(1).size());
    task.bytes_moved = 2 * static_cast<double>(request.input(1).bytes());
  }
  const BufferView scratch =
      add_buffer(absl::StrCat(node.name, ":scratch"), RawBytes(request.scratch_bytes()));
  if (collective) {
    if (!on_host) task.role = link_->role();
    task.flops = 0;
    task.bytes_moved = BusBytes(*collective, link_->share().ranks);
    task.collective = std::move(collective);
  }
  builder_.AddStep(
      std::move(task),
      {.kernel = *std::move(kernel), .label = Label(node), .holds = FusedParts(node, schema)},
      inputs, outputs, scratch);
  return absl::OkStatus();
}

}  // namespace braid::engine
