#include "engine/distributed/fingerprint.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <variant>

#include "absl/crc/crc32c.h"
#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"

namespace braid::engine {
namespace {

class Checksum {
 public:
  uint32_t value() const { return static_cast<uint32_t>(crc_); }

  template <class... Parts>
  Checksum& Add(const Parts&... parts) {
    (AddOne(parts), ...);
    return *this;
  }

  void AddBytes(const void* data, size_t bytes) {
    if (bytes > 0) crc_ = absl::ExtendCrc32c(crc_, {static_cast<const char*>(data), bytes});
  }

 private:
  template <class T>
  void AddOne(const T& part) {
    if constexpr (std::ranges::range<T>) {
      AddOne(std::ranges::size(part));
      for (const auto& element : part) AddOne(element);
    } else {
      static_assert(std::is_scalar_v<T>);
      AddBytes(&part, sizeof(part));
    }
  }

  // Only for a row-major one.
  void AddOne(const Tensor& tensor) {
    if (!tensor.has_value()) return;
    Add(tensor.dtype(), tensor.shape());
    // A rank must not keep the weights of the others. One that cannot be read fails its session.
    WithElements(tensor, [&] {
      AddBytes(tensor.data(), tensor.bytes());
      return absl::OkStatus();
    }).IgnoreError();
  }

  absl::crc32c_t crc_{0};
};

constexpr int64_t kWindowBytes = int64_t{4} << 20;

// `data` has the tensor's elements, row-major and in its kind of memory.
absl::Status AddElements(const Tensor& tensor, const void* data, Device& device,
                         GrowingBuffer& window, Checksum& sum) {
  if (tensor.is_on_host()) {
    sum.AddBytes(data, tensor.bytes());
    return absl::OkStatus();
  }
  for (int64_t done = 0; done < tensor.bytes(); done += kWindowBytes) {
    const int64_t bytes = std::min(kWindowBytes, tensor.bytes() - done);
    BRAID_RETURN_IF_ERROR(window.Reserve(device, bytes));
    // Both sides are memory that the GPU addresses, between which Write copies either way.
    BRAID_RETURN_IF_ERROR(device.Write(
        window.data(), {static_cast<const std::byte*>(data) + done, static_cast<size_t>(bytes)}));
    sum.AddBytes(window.data(), bytes);
  }
  return absl::OkStatus();
}

bool IsWithinReach(const Tensor& tensor, Device& device) {
  if (!tensor.has_value()) return false;
  if (device.accelerator() == nullptr || tensor.size() == 0) return tensor.is_on_host();
  const PointerKind kind = device.accelerator()->Classify(tensor.data());
  return tensor.is_on_host() ? kind == PointerKind::kPageable || kind == PointerKind::kPinned
                             : kind == PointerKind::kOnThisDevice && tensor.is_row_major();
}

}  // namespace

uint32_t FingerprintOfModel(const Graph& graph) {
  Checksum sum;
  for (const auto& [name, facts] : graph.values) {
    sum.Add(name, facts.dtype, facts.shape ? DimsToString(*facts.shape) : "", facts.constant);
  }
  for (const Node& node : graph.nodes) {
    sum.Add(node.name, node.op, node.inputs, node.outputs, node.place);
    for (const auto& body : node.bodies) sum.Add(FingerprintOfModel(*body));
    for (const auto& attribute : node.attributes) {
      std::visit([&](const auto& value) { sum.Add(attribute.first, value); }, attribute.second);
    }
  }
  for (const Graph::State& state : graph.states) sum.Add(state.value, state.initial, state.next);
  for (const Graph::Output& output : graph.outputs) sum.Add(output.name, output.value);
  return sum.Add(graph.inputs).value();
}

uint32_t FingerprintOfOptions(const SessionOptions& options) {
  return Checksum()
      .Add(options.parallel, options.precision, options.keep, options.overrides, options.outputs)
      .Add(options.seed.has_value(), options.seed.value_or(0))
      .value();
}

uint32_t FingerprintOfShapes(const Binding& binding) {
  Checksum sum;
  for (const Tensor& input : binding.inputs()) sum.Add(input.shape());
  return sum.value();
}

absl::StatusOr<uint32_t> FingerprintOfElements(const Binding& binding, Device& device,
                                               GrowingBuffer& window) {
  Checksum sum;
  for (size_t i = 0; i < binding.inputs().size(); ++i) {
    BRAID_RETURN_IF_ERROR(
        AddElements(binding.inputs()[i], binding.input_data(i), device, window, sum));
  }
  return sum.value();
}

absl::StatusOr<std::optional<uint32_t>> FingerprintOfTensors(const TensorMap& tensors,
                                                             Device& device,
                                                             GrowingBuffer& window) {
  uint32_t total = 0;
  for (const auto& [name, tensor] : tensors) {
    if (!IsWithinReach(tensor, device)) return std::nullopt;
    Tensor packed = tensor;
    if (!tensor.is_row_major()) {
      BRAID_ASSIGN_OR_RETURN(packed, CloneTensor(tensor));
    }
    Checksum sum;
    sum.Add(name, tensor.shape());
    BRAID_RETURN_IF_ERROR(AddElements(packed, packed.data(), device, window, sum));
    total += sum.value();
  }
  return total;
}

uint32_t FingerprintOfCollectives(const Workload& workload) {
  Checksum sum;
  for (const Task& task : workload.tasks) {
    if (!task.collective) continue;
    const auto& [kind, dtype, count, reduction, peer, counts, shape] = *task.collective;
    sum.Add(task.name, kind, dtype, count, reduction, peer, counts, shape);
  }
  return sum.value();
}

}  // namespace braid::engine
