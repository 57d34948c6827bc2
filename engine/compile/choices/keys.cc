#include "engine/compile/choices/keys.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "engine/ops/pointwise_chain.h"

namespace braid::engine {
namespace {

constexpr size_t kLongestAttribute = 48;

// FNV-1a.
uint64_t Hash(std::string_view text, uint64_t hash = 0xcbf29ce484222325) {
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

std::string Hex(uint64_t hash) { return absl::StrCat(absl::Hex(hash, absl::kZeroPad16)); }

std::string TypeText(DType dtype, std::span<const int64_t> shape) {
  return absl::StrCat(DTypeName(dtype), "[", absl::StrJoin(shape, ","), "]");
}

struct AttributeText {
  std::string operator()(int64_t value) const { return absl::StrCat(value); }
  std::string operator()(float value) const { return absl::StrCat(value); }
  std::string operator()(const std::string& text) const { return absl::CHexEscape(text); }
  std::string operator()(const Tensor& tensor) const {
    return tensor.has_value() ? TypeText(tensor.dtype(), tensor.shape()) : "";
  }
  template <class T>
  std::string operator()(const std::vector<T>& values) const {
    return absl::StrJoin(values, ",");
  }
};

std::string_view PrecisionName(Precision precision) {
  switch (precision) {
    case Precision::kTf32:
      return "tf32";
    case Precision::kFloat16:
      return "fp16";
    case Precision::kBFloat16:
      return "bf16";
    case Precision::kInt8:
      return "int8";
    case Precision::kInt4:
      return "int4";
    default:
      return "fp32";
  }
}

// Tuning files know this kernel by another name.
std::string_view NameInKeys(std::string_view op) {
  return op == "RMSNormalization" ? "FusedRmsNorm" : op;
}

// The node as it was before it took in a chain, which no knob depends on.
Node WithoutChain(Node node) {
  if (!node.Has("ops") || !node.Has("activation")) return node;
  for (const auto& [name, value] : EncodeChain({})) node.attributes.erase(name);
  node.inputs.resize(std::min<size_t>(node.inputs.size(), kFirstEpilogueInput));
  while (node.inputs.back() == kNoValue) node.inputs.pop_back();
  const bool is_conv = node.op == "FusedConv";
  if (node.inputs.size() <= (is_conv ? 3 : 2)) {
    node.op = is_conv ? "Conv" : "MatMul";
    node.attributes.erase("activation");
  }
  return node;
}

}  // namespace

std::string ModelKey(const Graph& source) {
  uint64_t hash = Hash("");
  for (const Node& node : source.nodes) {
    hash = Hash(node.op, hash);
    for (ValueId id : node.inputs) {
      const bool is_weight = id != kNoValue && source.IsConstant(id);
      hash = Hash(is_weight ? AttributeText()(source.facts(id).constant) : "_", hash);
    }
    for (const auto& body : node.bodies) hash = Hash(ModelKey(*body), hash);
  }
  return Hex(hash);
}

std::string KernelKey(const PrepareContext& kernel) {
  const Node node = WithoutChain(kernel.node());
  std::string key = absl::CHexEscape(node.op);
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const TensorDesc& input = kernel.input(i);
    absl::StrAppend(&key, kernel.constant(i).has_value() ? " const " : " ",
                    node.HasInput(i) ? TypeText(input.dtype, input.shape) : "_");
  }
  absl::StrAppend(&key, " -> ", TypeText(kernel.output(0).dtype, kernel.output(0).shape));
  for (const auto& [name, value] : node.attributes) {
    // It costs nothing, and older files have the same kernel without it.
    if (name == "zero_empty_rows") continue;
    const std::string text = std::visit(AttributeText(), value);
    absl::StrAppend(&key, " ", absl::CHexEscape(name), "=",
                    text.size() <= kLongestAttribute ? text : Hex(Hash(text)));
  }
  return key;
}

std::string WorkloadKey(const Workload& workload) {
  uint64_t hash = Hash("");
  for (const Task& task : workload.tasks) {
    if (task.flops > 0)
      hash = Hash(absl::StrCat(NameInKeys(task.op), absl::SixDigits(task.flops)), hash);
  }
  return Hex(hash);
}

Subject SubjectOf(const Graph& source, const SessionOptions& options, const Device& device,
                  std::span<const Backend> backends) {
  const Place place = device.place();
  const bool is_cpu = place.kind == DeviceKind::kCpu;
  // All CPU devices are the one machine.
  const int index = is_cpu ? 0 : place.index;
  std::string hardware = place.ToString();
  for (const Backend& backend : backends) {
    if (backend.kind != place.kind) continue;
    const absl::StatusOr<std::vector<std::string>> listed = backend.list();
    if (listed.ok() && index < std::ssize(*listed)) hardware = absl::CHexEscape((*listed)[index]);
  }
  return {hardware, is_cpu ? device.rates().lanes : 0,
          std::string(PrecisionName(options.precision)), ModelKey(source)};
}

}  // namespace braid::engine
