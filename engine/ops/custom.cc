#include "engine/ops/custom.h"

#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/graph/value_info.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/registry.h"

namespace braid::engine {
namespace {

absl::Status InferCustom(InferContext& context) {
  const Node& node = context.node();
  const Operator& op = node.custom->definition;
  if (std::ssize(node.outputs) != op.outputs || std::ranges::count(node.outputs, kNoValue) > 0) {
    return Invalid("must have all its ", op.outputs, " outputs");
  }
  std::vector<ValueInfo> inputs;
  std::unordered_map<std::string, Dim> symbols;
  bool concrete = true;
  for (int index = 0; index < context.input_count(); ++index) {
    inputs.push_back(ToValueInfo(context.input_name(index), context.input(index)));
    concrete &= inputs.back().Extents().has_value();
    for (const Dim& dim : context.shape(index).value_or(Dims())) symbols[dim.ToString()] = dim;
  }
  BRAID_ASSIGN_OR_RETURN(const std::vector<ValueInfo> outputs,
                         CallUser(op.infer, inputs, node.attributes));
  if (std::ssize(outputs) != op.outputs) {
    return Invalid("its inference describes ", outputs.size(), " outputs, not ", op.outputs);
  }
  for (int index = 0; index < op.outputs; ++index) {
    const ValueInfo& output = outputs[index];
    const auto wrong = [&](std::string_view why) {
      return Invalid("its inference gives output ", index, " the shape ", output.ShapeText(), why);
    };
    if (DTypeSize(output.dtype) == 0) return Invalid("output ", index, " has no valid type");
    if (concrete && !output.Extents()) return wrong(", though every input's extents are known");
    MaybeDims shape = output.shape ? MaybeDims(Dims()) : std::nullopt;
    for (const Dimension& dim : output.shape.value_or(std::vector<Dimension>())) {
      if (dim.extent() || dim.symbol().empty()) {
        shape->push_back(dim.extent() ? Dim(*dim.extent()) : context.Fresh());
      } else if (const auto found = symbols.find(dim.symbol()); found != symbols.end()) {
        shape->push_back(found->second);
      } else {
        return wrong(", with a symbol that no input has");
      }
    }
    context.SetOutput(index, output.dtype, std::move(shape));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CustomOperators::Add(Operator definition) {
  const auto wrong = [&](std::string_view why) {
    return Invalid("operator \"", definition.name, "\" ", why);
  };
  // Names without a domain are kept for ONNX's later opsets, and for Braid's own rewrites.
  if (definition.name.find('.') == std::string::npos || definition.name.starts_with("ai.onnx.")) {
    return wrong("needs a domain of its own, as in \"com.example.Clamp\"");
  }
  if (FindSchema(definition.name) != nullptr) return wrong("is built in");
  if (operators_.contains(definition.name)) return wrong("is registered twice");
  if (definition.inputs < 0 || definition.outputs < 1) return wrong("has too few operands");
  if (!definition.infer) return wrong("has no inference");
  if (!definition.cpu && !definition.cuda) return wrong("has no kernel");

  auto op = std::make_shared<CustomOperator>(std::move(definition));
  op->schema = {.op = op->definition.name,
                .min_inputs = op->definition.inputs,
                .max_inputs = op->definition.inputs,
                .max_outputs = op->definition.outputs,
                .infer = InferCustom};
  for (const auto& [name, value] : op->definition.attributes) {
    op->schema.attributes.push_back({name, value});
  }
  operators_.emplace(op->definition.name, op);
  return absl::OkStatus();
}

std::shared_ptr<const CustomOperator> CustomOperators::Find(std::string_view op) const {
  const auto found = operators_.find(op);
  return found != operators_.end() ? found->second : nullptr;
}

}  // namespace braid::engine
