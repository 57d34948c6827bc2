#include "engine/runtime/fingerprint.h"

#include <span>
#include <string_view>
#include <variant>

#include "absl/crc/crc32c.h"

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
    if (tensor.has_value())
      Add(tensor.dtype(), tensor.shape()).AddBytes(tensor.data(), tensor.bytes());
  }

  absl::crc32c_t crc_{0};
};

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
      .Add(options.parallel, options.precision, options.keep, options.overrides)
      .Add(options.seed.has_value(), options.seed.value_or(0))
      .value();
}

uint32_t FingerprintOfShapes(const Binding& binding) {
  Checksum sum;
  for (const Tensor& input : binding.inputs()) sum.Add(input.shape());
  return sum.value();
}

uint32_t FingerprintOfResidence(const Binding& binding) {
  Checksum sum;
  for (const Tensor& input : binding.inputs()) sum.Add(input.is_on_host());
  return sum.value();
}

uint32_t FingerprintOfElements(const Binding& binding) {
  Checksum sum;
  for (size_t i = 0; i < binding.inputs().size(); ++i) {
    const Tensor& input = binding.inputs()[i];
    if (input.is_on_host()) sum.AddBytes(binding.input_data(i), input.bytes());
  }
  return sum.value();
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
