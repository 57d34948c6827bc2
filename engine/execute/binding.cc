#include "engine/execute/binding.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/graph/print.h"
#include "engine/ops/infer.h"
#include "engine/ops/random.h"

namespace braid::engine {
namespace {

bool IsAligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % DTypeSize(tensor.dtype()) == 0;
}

// Whether the tensor can do without a stand-in, if it has no layout.
absl::StatusOr<bool> IsUsable(const Signature& signature, const Tensor& tensor) {
  Device& device = signature.device;
  const bool regular = tensor.is_row_major() && IsAligned(tensor);
  const Place place = TensorAccess::PlaceOf(tensor);
  const bool next_door = place != device.place() && device.accelerator() != nullptr &&
                         std::ranges::count(signature.neighbors, place) > 0;
  if (!tensor.is_on_host() && place != device.place() && !next_door) {
    return Invalid("it is on ", place.ToString(), ", but the session runs on ",
                   device.place().ToString());
  }
  if (tensor.size() == 0) return true;
  if (device.accelerator() == nullptr) return regular;
  const PointerKind kind = device.accelerator()->Classify(tensor.data());
  if (!tensor.is_on_host()) {
    if (kind == (next_door ? PointerKind::kOnAnotherDevice : PointerKind::kOnThisDevice)) {
      return true;
    }
    return Invalid("it is said to be on ", place.ToString(), ", but its memory is not");
  }
  if (kind == PointerKind::kPageable || kind == PointerKind::kPinned) {
    return regular && kind == PointerKind::kPinned;
  }
  return Invalid("its memory is on a GPU: make it with Tensor::BorrowOn");
}

// Whether each axis steps over all those with smaller strides, so that no elements coincide.
bool HasDistinctElements(const Tensor& tensor) {
  if (tensor.is_row_major()) return true;
  std::array<std::pair<int64_t, int64_t>, kMaxRank> storage;
  const std::span axes = std::span(storage).first(tensor.shape().size());
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i] = {std::abs(tensor.strides()[i]), tensor.shape()[i]};
  }
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto& [stride, extent] : axes) {
    if (extent > 1 && stride <= reach) return false;
    reach += stride * (extent - 1);
  }
  return true;
}

// Whether `whole` has the elements of `part` at the same positions.
bool StartsWith(const Tensor& whole, const Tensor& part) {
  if (whole.size() == 0 || whole.data() != part.data() || whole.dtype() != part.dtype() ||
      whole.shape().size() != part.shape().size() ||
      TensorAccess::PlaceOf(whole) != TensorAccess::PlaceOf(part)) {
    return false;
  }
  for (size_t axis = 0; axis < part.shape().size(); ++axis) {
    if (part.shape()[axis] > 1 && part.strides()[axis] != whole.strides()[axis]) return false;
  }
  return true;
}

bool CanHaveLayout(const Signature& signature, const Tensor& tensor) {
  const Device& device = signature.device;
  const bool within_reach = device.shares_host_memory()
                                ? tensor.is_on_host()
                                : TensorAccess::PlaceOf(tensor) == device.place();
  return signature.alone && within_reach && tensor.size() > 0 && IsAligned(tensor) &&
         std::ranges::all_of(tensor.strides(), [](int64_t stride) { return stride > 0; });
}

// No stand-in can serve such a tensor, since the host cannot pack it.
bool IsStridedOnDevice(const Tensor& tensor) {
  return !tensor.is_on_host() && !tensor.is_row_major();
}

}  // namespace

Signature::Signature(const Graph& model, Device& target, std::span<const Place> others,
                     bool lone_rank)
    : graph(model),
      device(target),
      neighbors(others.begin(), others.end()),
      alone(lone_rank),
      caches(FindCaches(model)) {
  for (int i = 0; i < std::ssize(graph.inputs); ++i) inputs[graph.values[graph.inputs[i]].name] = i;
  for (int i = 0; i < std::ssize(graph.outputs); ++i) outputs[graph.outputs[i].name] = i;
}

absl::Status CheckWhereInputsLie(const Signature& signature, std::span<const Tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const absl::Status status = IsUsable(signature, inputs[i]).status(); !status.ok()) {
      const std::string& name = signature.graph.values[signature.graph.inputs[i]].name;
      return Annotate(absl::StrCat("input \"", name, "\""), status);
    }
  }
  return absl::OkStatus();
}

absl::Status GrowingBuffer::Reserve(Device& device, int64_t bytes) {
  if (bytes <= bytes_) return absl::OkStatus();
  bytes = std::max(bytes, std::exchange(bytes_, 0) * 3 / 2);
  memory_ = nullptr;
  BRAID_ASSIGN_OR_RETURN(memory_, device.Allocate(bytes, MemoryUse::kShared));
  bytes_ = bytes;
  return absl::OkStatus();
}

void Binding::Side::Reset(size_t count) {
  given.assign(count, Tensor());
  traits.resize(count);
  data.resize(count);
  stand_ins.resize(count);
}

absl::Status Binding::Side::Locate(const Signature& signature, size_t index) {
  BRAID_ASSIGN_OR_RETURN(bool usable, IsUsable(signature, given[index]));
  if (traits[index].has_layout) {
    usable = true;
  } else if (IsStridedOnDevice(given[index])) {
    return Unsupported("it has strides ", ShapeToString(given[index].strides()),
                       ": on a GPU, such a tensor must be aligned to its elements, and needs a "
                       "session of one rank");
  } else if (traits[index].is_cache) {
    // The plan copies the past into the present, while other steps or ranks may be reading it.
    usable = false;
  }
  if (!usable)
    BRAID_RETURN_IF_ERROR(stand_ins[index].Reserve(signature.device, given[index].bytes()));
  data[index] = usable ? static_cast<std::byte*>(given[index].data()) : stand_ins[index].data();
  return absl::OkStatus();
}

absl::Status Binding::SetInputs(const Signature& signature, const TensorMap& inputs,
                                uint64_t draw_counter) {
  const Graph& graph = signature.graph;
  inputs_.Reset(graph.inputs.size());
  for (const auto& [name, tensor] : inputs) {
    const auto position = signature.inputs.find(name);
    if (position == signature.inputs.end()) {
      if (std::ranges::count(graph.ignored_inputs, name) > 0) continue;
      return NoSuchInput(graph, name);
    }
    Tensor& given = inputs_.given[position->second];
    if (given.has_value()) return Invalid("input \"", name, "\" is given twice");
    given = tensor;
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const auto& [name, facts] = graph.values[graph.inputs[i]];
    Tensor& given = inputs_.given[i];
    if (!given.has_value() && name == kDrawCounter) {
      if (!draw_counter_.has_value()) {
        BRAID_ASSIGN_OR_RETURN(draw_counter_, AllocateTensor(kUInt64, {}));
      }
      draw_counter_.values<uint64_t>()[0] = draw_counter;
      given = draw_counter_;
    }
    if (!given.has_value()) {
      return Invalid("input \"", name, "\" is missing: it must be ", FactsToString(facts));
    }
    if (given.dtype() != facts.dtype) {
      return Invalid("input \"", name, "\" is ", DTypeName(given.dtype()), ", but must be ",
                     DTypeName(facts.dtype));
    }
  }
  return absl::OkStatus();
}

void Binding::ChooseLayouts(const Signature& signature, const TensorMap& outputs) {
  const Graph& graph = signature.graph;
  layouts_.clear();
  inputs_.traits.assign(graph.inputs.size(), {});
  outputs_.traits.assign(graph.outputs.size(), {});
  const auto add = [&](int input, int output, const Tensor& tensor) {
    layouts_.push_back({input, output, ToShape(tensor.strides())});
    if (input != Layout::kNone) inputs_.traits[input].has_layout = true;
    if (output != Layout::kNone) outputs_.traits[output].has_layout = true;
  };
  if (signature.caches.empty() && signature.device.shares_host_memory()) return;
  outputs_.given.assign(graph.outputs.size(), Tensor());
  for (const auto& [name, tensor] : outputs) {
    const auto position = signature.outputs.find(name);
    if (position != signature.outputs.end()) outputs_.given[position->second] = tensor;
  }
  for (const Cache& cache : signature.caches) {
    const Tensor& present = outputs_.given[cache.output];
    if (inputs_.traits[cache.input].is_cache || !StartsWith(present, inputs_.given[cache.input])) {
      continue;
    }
    if (CanHaveLayout(signature, present)) {
      add(cache.input, cache.output, present);
    } else if (!present.is_on_host()) {
      continue;
    }
    // With no layout, the past has been copied by the time that the present is.
    inputs_.traits[cache.input].is_cache = outputs_.traits[cache.output].is_cache = true;
  }
  if (signature.device.shares_host_memory()) return;
  const auto needs_one = [&](const Traits& traits, const Tensor& tensor) {
    return !traits.has_layout && IsStridedOnDevice(tensor) && CanHaveLayout(signature, tensor);
  };
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    if (needs_one(inputs_.traits[i], inputs_.given[i])) add(i, Layout::kNone, inputs_.given[i]);
  }
  for (int i = 0; i < std::ssize(graph.outputs); ++i) {
    const Tensor& given = outputs_.given[i];
    if (needs_one(outputs_.traits[i], given)) add(Layout::kNone, i, given);
  }
}

absl::Status Binding::StageInputs(const Signature& signature) {
  for (size_t i = 0; i < inputs_.given.size(); ++i) {
    if (const absl::Status status = inputs_.Locate(signature, i); !status.ok()) {
      const std::string& name = signature.graph.values[signature.graph.inputs[i]].name;
      return Annotate(absl::StrCat("input \"", name, "\""), status);
    }
    if (inputs_.HasStandIn(i)) PackElements(inputs_.given[i], inputs_.data[i]);
  }
  return absl::OkStatus();
}

absl::Status Binding::SetOutputs(const Signature& signature, const Program& program,
                                 const TensorMap& outputs) {
  outputs_.Reset(program.outputs.size());
  for (const auto& [name, tensor] : outputs) {
    const auto position = signature.outputs.find(name);
    if (position == signature.outputs.end()) {
      return Invalid("the graph has no output \"", name, "\"");
    }
    Tensor& given = outputs_.given[position->second];
    if (given.has_value()) return Invalid("output \"", name, "\" is given twice");
    given = tensor;
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const auto& [name, desc] = program.outputs[i];
    const Tensor& given = outputs_.given[i];
    if (!given.has_value()) {
      return Invalid("output \"", name, "\" has no buffer: it needs ", DTypeName(desc.dtype), " ",
                     ShapeToString(desc.shape));
    }
    if (given.dtype() != desc.dtype || !std::ranges::equal(given.shape(), desc.shape)) {
      return Invalid("output \"", name, "\" is ", DTypeName(desc.dtype), " ",
                     ShapeToString(desc.shape), ", but its buffer is ", DTypeName(given.dtype()),
                     " ", ShapeToString(given.shape()));
    }
    if (given.is_read_only()) return Invalid("the buffer of output \"", name, "\" is read-only");
    if (!HasDistinctElements(given)) {
      return Invalid("output \"", name, "\" has strides ", ShapeToString(given.strides()),
                     " that make its elements overlap");
    }
    if (const absl::Status status = outputs_.Locate(signature, i); !status.ok()) {
      return Annotate(absl::StrCat("output \"", name, "\""), status);
    }
  }
  return CheckOverlaps(program);
}

absl::Status Binding::CheckOverlaps(const Program& program) {
  extents_.clear();
  const auto add = [&](const Tensor& tensor, bool is_output, const Program::Port& port) {
    if (tensor.size() == 0) return;
    const auto data = reinterpret_cast<uintptr_t>(tensor.data());
    const int64_t element = DTypeSize(tensor.dtype());
    Extent extent{data, data + element, is_output, &port.name};
    for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
      const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis] * element;
      (reach < 0 ? extent.begin : extent.end) += reach;
    }
    extents_.push_back(extent);
  };
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    // A cache's input lies within its output.
    if (!inputs_.traits[i].is_cache) add(inputs_.given[i], false, program.inputs[i]);
  }
  for (size_t i = 0; i < program.outputs.size(); ++i)
    add(outputs_.given[i], true, program.outputs[i]);
  std::ranges::sort(extents_, {}, &Extent::begin);
  // Of the extents so far, the input and the output that reach farthest.
  Extent input;
  Extent output;
  for (const Extent& extent : extents_) {
    const Extent& other = extent.is_output && input.end > output.end ? input : output;
    if (extent.begin < other.end) {
      return Invalid(other.is_output ? "output \"" : "input \"", *other.name, "\" and ",
                     extent.is_output ? "output \"" : "input \"", *extent.name,
                     "\" overlap in memory");
    }
    Extent& farthest = extent.is_output ? output : input;
    if (extent.end > farthest.end) farthest = extent;
  }
  return absl::OkStatus();
}

void Binding::DeliverOutputs() const {
  for (size_t i = 0; i < outputs_.given.size(); ++i) {
    if (outputs_.HasStandIn(i)) UnpackElements(outputs_.data[i], outputs_.given[i]);
  }
}

void Binding::Clear() {
  inputs_.given.clear();
  outputs_.given.clear();
}

}  // namespace braid::engine
