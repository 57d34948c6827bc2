#include "engine/training/optimizers.h"

#include <cmath>
#include <variant>

namespace braid::engine {
namespace {

enum Rate { kStride, kShrink, kEpsilon };

absl::Status CheckShare(std::string_view name, double value) {
  if (value >= 0 && value < 1) return absl::OkStatus();
  return Invalid(name, " is ", value, ", but must be at least 0 and below 1");
}

}  // namespace

absl::Status CheckOptimizer(const Optimizer& optimizer) {
  const double decay = std::visit([](const auto& own) { return own.weight_decay; }, optimizer);
  if (!(decay >= 0) || std::isinf(decay)) {
    return Invalid("weight_decay is ", decay, ", but must be finite and not negative");
  }
  if (const Sgd* sgd = std::get_if<Sgd>(&optimizer)) return CheckShare("momentum", sgd->momentum);
  const auto& adam = std::get<AdamW>(optimizer);
  if (!(adam.epsilon >= 1e-30) || std::isinf(adam.epsilon)) {
    return Invalid("epsilon is ", adam.epsilon, ", but must be finite and at least 1e-30");
  }
  BRAID_RETURN_IF_ERROR(CheckShare("beta1", adam.beta1));
  return CheckShare("beta2", adam.beta2);
}

std::string_view NameOf(const Optimizer& optimizer) {
  const Sgd* sgd = std::get_if<Sgd>(&optimizer);
  return sgd == nullptr ? "AdamW" : sgd->momentum > 0 ? "SGD with momentum" : "SGD";
}

std::vector<std::string_view> MomentsOf(const Optimizer& optimizer) {
  const Sgd* sgd = std::get_if<Sgd>(&optimizer);
  if (sgd == nullptr) return {"mean", "square"};
  if (sgd->momentum > 0) return {"velocity"};
  return {};
}

Rates RatesFor(const Optimizer& optimizer, double learning_rate, int64_t update) {
  const AdamW* adam = std::get_if<AdamW>(&optimizer);
  if (adam == nullptr) return {learning_rate, 1, 0};
  // Both moments start at zero. The corrections for that move from the elements to these.
  const double root = std::sqrt(1 - std::pow(adam->beta2, update));
  return {learning_rate * root / (1 - std::pow(adam->beta1, update)),
          1 - learning_rate * adam->weight_decay, adam->epsilon * root};
}

std::vector<Term> Update(const Optimizer& optimizer, std::span<const Term> rates,
                         const Term& applies, const Term& gradient, std::span<const Term> held) {
  const auto next = [&](int index, const Term& value) {
    return Where(applies, value, held[index]);
  };
  const Term& weight = held[0];
  if (const Sgd* sgd = std::get_if<Sgd>(&optimizer)) {
    const Term slope = sgd->weight_decay > 0 ? gradient + weight * sgd->weight_decay : gradient;
    if (held.size() == 1) return {next(0, weight - slope * rates[kStride])};
    const Term velocity = next(1, held[1] * sgd->momentum + slope);
    return {next(0, weight - velocity * rates[kStride]), velocity};
  }
  const auto& adam = std::get<AdamW>(optimizer);
  const Term mean = next(1, held[1] + (gradient - held[1]) * (1 - adam.beta1));
  const Term square = next(2, held[2] * adam.beta2 + gradient * (1 - adam.beta2) * gradient);
  const Term move = mean * rates[kStride] / (square.Op("Sqrt") + rates[kEpsilon]);
  return {next(0, weight * rates[kShrink] - move), mean, square};
}

}  // namespace braid::engine
