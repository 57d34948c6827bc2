// The updates, which mean what PyTorch's SGD and AdamW do.

#ifndef BRAID_ENGINE_TRAINING_OPTIMIZERS_H_
#define BRAID_ENGINE_TRAINING_OPTIMIZERS_H_

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "braid/training.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {

absl::Status CheckOptimizer(const Optimizer& optimizer);
std::string_view NameOf(const Optimizer& optimizer);
// What it keeps for each weight. All start at zero.
std::vector<std::string_view> MomentsOf(const Optimizer& optimizer);

// The numbers that change from step to step. They are inputs, so one plan serves all steps.
using Rates = std::array<double, 3>;
// `update` counts from 1.
Rates RatesFor(const Optimizer& optimizer, double learning_rate, int64_t update);

// The next values of a weight and of its moments, which `held` has in that order. Unless `applies`,
// they are the same.
std::vector<Term> Update(const Optimizer& optimizer, std::span<const Term> rates,
                         const Term& applies, const Term& gradient, std::span<const Term> held);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_OPTIMIZERS_H_
