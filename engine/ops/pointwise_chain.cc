#include "engine/ops/pointwise_chain.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <variant>

#include "absl/strings/str_split.h"
#include "engine/core/dtype.h"

namespace braid::engine {
namespace {

constexpr size_t kOperandsPerStep = 3;
constexpr int64_t kNoOperand = -1;

}  // namespace

Attributes EncodeChain(std::span<const ChainStep> steps) {
  std::string ops;
  std::vector<int64_t> types;
  std::vector<int64_t> operands;
  std::vector<float> alphas;
  for (const ChainStep& step : steps) {
    absl::StrAppend(&ops, ops.empty() ? "" : " ", step.op);
    types.push_back(static_cast<int64_t>(step.dtype));
    operands.insert(operands.end(), step.operands.begin(), step.operands.end());
    operands.resize(kOperandsPerStep * types.size(), kNoOperand);
    alphas.push_back(step.alpha);
  }
  return {{"ops", ops}, {"types", types}, {"operands", operands}, {"alphas", alphas}};
}

absl::StatusOr<std::vector<ChainStep>> DecodeChain(const Node& node, size_t inputs) {
  const std::vector<std::string> ops = absl::StrSplit(node.String("ops"), ' ');
  const std::vector<int64_t>& types = node.Ints("types");
  const std::vector<int64_t>& operands = node.Ints("operands");
  const auto& alphas = std::get<std::vector<float>>(node.attributes.at("alphas"));
  if (types.size() != ops.size() || alphas.size() != ops.size() ||
      operands.size() != kOperandsPerStep * ops.size()) {
    return Invalid("the attributes differ on the number of steps");
  }
  std::vector<ChainStep> steps;
  for (size_t index = 0; index < ops.size(); ++index) {
    const std::optional<DType> dtype = DTypeFromNumber(types[index]);
    if (!dtype) return Invalid("step ", index, " has the unknown type ", types[index]);
    ChainStep step{.op = ops[index], .dtype = *dtype, .alpha = alphas[index]};
    for (int64_t operand :
         std::span(operands).subspan(kOperandsPerStep * index, kOperandsPerStep)) {
      if (operand == kNoOperand) break;
      if (operand < 0 || std::cmp_greater_equal(operand, inputs + index)) {
        return Invalid("step ", index, " reads value ", operand, ", which does not precede it");
      }
      step.operands.push_back(static_cast<int>(operand));
    }
    steps.push_back(std::move(step));
  }
  return steps;
}

}  // namespace braid::engine
