#include "kernels/cpu/elementwise/chain.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>
#include <utility>

#include "kernels/cpu/elementwise/maps.h"
#include "kernels/cpu/launch.h"

namespace braid::cpu {
namespace {

// A step with its parameters. One that has become part of a later one has no operands.
struct Operation {
  std::string_view op;
  DType type = kFloat32;
  std::vector<int> operands;
  MapRow row;
};

// Finds Clip, Silu, HardSigmoid and HardSwish among the steps.
class ActivationFinder {
 public:
  ActivationFinder(std::vector<Operation>& steps, std::span<const Chain::Input> inputs)
      : steps_(steps), inputs_(inputs), uses_(inputs.size() + steps.size()) {
    for (const Operation& step : steps) {
      for (int operand : step.operands) ++uses_[operand];
    }
  }

  void Run() {
    for (Operation& step : steps_) {
      if (step.type != kFloat32) continue;
      if (step.op == "Max" || step.op == "Min") FindClip(step);
      if (step.op == "Mul") FindGate(step);
    }
  }

 private:
  // The step that gives a value to one reader only, if it is an `op`.
  Operation* Private(int value, std::string_view op) const {
    if (value < std::ssize(inputs_) || uses_[value] != 1) return nullptr;
    Operation& step = steps_[value - inputs_.size()];
    return step.op == op ? &step : nullptr;
  }

  // Leaves a binary step only its other operand, if one is a number.
  std::optional<float> TakeNumber(Operation& step) const {
    for (const int side : {1, 0}) {
      const int operand = step.operands[side];
      const std::optional<float> number =
          operand < std::ssize(inputs_) ? inputs_[operand].number : std::nullopt;
      if (!number || std::isnan(*number)) continue;
      step.operands.erase(step.operands.begin() + side);
      return number;
    }
    return std::nullopt;
  }

  // Merges the step before into this one, if it applies `op` and a number.
  std::optional<float> Absorb(Operation& step, std::string_view op) const {
    Operation* const before = Private(step.operands[0], op);
    const std::optional<float> number = before != nullptr ? TakeNumber(*before) : std::nullopt;
    if (number) step.operands = std::exchange(before->operands, {});
    return number;
  }

  void FindClip(Operation& step) const {
    const std::optional<float> bound = TakeNumber(step);
    if (!bound) return;
    const bool is_upper = step.op == "Min";
    (is_upper ? step.row.bounds.high : step.row.bounds.low) = *bound;
    step.op = "Clip";
    for (const std::string_view op : {"Clip", "HardSigmoid"}) {
      Operation* const before = Private(step.operands[0], op);
      if (before == nullptr) continue;
      const auto clip = [&](float x) {
        return is_upper ? std::min(x, *bound) : std::max(x, *bound);
      };
      step = *before;
      step.row.bounds = {clip(step.row.bounds.low), clip(step.row.bounds.high)};
      before->operands.clear();
      return;
    }
    const std::optional<float> beta = Absorb(step, "Add");
    const std::optional<float> alpha = Absorb(step, "Mul");
    if (!alpha && !beta) return;
    step.op = "HardSigmoid";
    step.row.alpha = alpha.value_or(1);
    step.row.beta = beta.value_or(-0.0F);
  }

  void FindGate(Operation& step) {
    constexpr std::pair<std::string_view, std::string_view> kGates[] = {
        {"Sigmoid", "Silu"}, {"HardSigmoid", "HardSwish"}};
    for (const auto& [gate, whole] : kGates) {
      for (const int side : {0, 1}) {
        Operation* const before = Private(step.operands[side], gate);
        if (before == nullptr || before->operands[0] != step.operands[1 - side]) continue;
        step = {whole, kFloat32, std::exchange(before->operands, {}), before->row};
        --uses_[step.operands[0]];
        return;
      }
    }
  }

  std::vector<Operation>& steps_;
  const std::span<const Chain::Input> inputs_;
  std::vector<int> uses_;
};

}  // namespace

Chain::Input Chain::Input::Of(const engine::PrepareContext& context, int index) {
  const engine::TensorDesc& desc = context.input(index);
  const Tensor value =
      desc.dtype == kFloat32 && desc.size() == 1 ? context.constant(index) : Tensor();
  if (!value.has_value() || value.data() == nullptr) return {desc.dtype};
  return {desc.dtype, value.values<float>()[0]};
}

absl::StatusOr<Chain> Chain::Compile(std::span<const engine::ChainStep> steps,
                                     std::span<const Input> inputs) {
  std::vector<Operation> operations;
  for (const engine::ChainStep& step : steps) {
    operations.push_back({step.op, step.dtype, step.operands, {.alpha = step.alpha}});
  }
  ActivationFinder(operations, inputs).Run();

  struct Value {
    DType type = kFloat32;
    int place = kResult;
    size_t last_reader = 0;
  };
  Chain chain;
  std::vector<Value> values(inputs.size() + steps.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    values[i] = {inputs[i].type, i};
    chain.sizes_[i] = static_cast<int8_t>(DTypeSize(inputs[i].type));
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    for (int operand : operations[i].operands) values[operand].last_reader = i;
  }
  std::vector<size_t> busy_until;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Operation& step = operations[i];
    if (step.operands.empty()) continue;
    Link link{.row = step.row, .inputs = static_cast<int>(step.operands.size())};
    std::array<DType, kMaxMapInputs> types;
    for (int j = 0; j < link.inputs; ++j) {
      types[j] = values[step.operands[j]].type;
      link.sources[j] = values[step.operands[j]].place;
    }
    BRAID_ASSIGN_OR_RETURN(const Map map,
                           ChooseMap(step.op, std::span(types).first(link.inputs), step.type));
    link.function = map.function;
    chain.element_ns_ += map.element_ns;
    if (i + 1 < steps.size()) {
      // A block that holds nothing which is still to be read.
      Value& result = values[inputs.size() + i];
      auto block = std::ranges::find_if(busy_until, [&](size_t reader) { return reader < i; });
      if (block == busy_until.end()) block = busy_until.emplace(block);
      *block = result.last_reader;
      chain.block_bytes_ = std::max<int64_t>(chain.block_bytes_, kBlock * DTypeSize(step.type));
      result.type = step.type;
      result.place = link.target = kFirstBlock + static_cast<int>(block - busy_until.begin());
    }
    chain.links_.push_back(link);
  }
  chain.blocks_ = std::ssize(busy_until);
  if (const Operation& last = operations.back(); chain.steps() == 1 && last.operands[0] == 0) {
    if (last.op == "Clip") chain.bounds_ = last.row.bounds;
    if (last.op == "Relu") chain.bounds_ = {.low = 0};
  }
  return chain;
}

// One step at a time would wait for one input at a time, so they share fetching the next block.
void Chain::Fetch(const Block& block, int64_t step) const {
  const int64_t lines = portable::CeilDiv(block.count / kLineFloats, steps());
  for (unsigned left = block.fetched; left != 0; left &= left - 1) {
    const int input = std::countr_zero(left);
    const std::byte* const next =
        block.inputs[input] + (block.count + step * lines * kLineFloats) * sizes_[input];
    for (int64_t line = 0; line < lines; ++line)
      __builtin_prefetch(next + line * kLineFloats * sizeof(float));
  }
}

bool Chain::Run(const Block& block, std::byte* scratch) const {
  const auto own = [&](int place) { return scratch + (place - kFirstBlock) * block_bytes_; };
  bool is_sound = true;
  for (const Link& link : links_) {
    if (block.fetched != 0) Fetch(block, &link - links_.data());
    MapRow row = link.row;
    row.count = block.count;
    row.output = link.target == kResult ? block.output : own(link.target);
    for (int i = 0; i < link.inputs; ++i) {
      const int place = link.sources[i];
      row.inputs[i] = place < kResult ? block.inputs[place] : own(place);
      row.strides[i] = place < kResult ? block.strides[place] : 1;
    }
    is_sound &= link.function(row);
  }
  return is_sound;
}

}  // namespace braid::cpu
