// What tuning decides.

#ifndef BRAID_ENGINE_COMPILE_CHOICES_CHOICES_H_
#define BRAID_ENGINE_COMPILE_CHOICES_CHOICES_H_

#include <cstdint>
#include <map>
#include <string>

#include "engine/plan/scheduler.h"

namespace braid::engine {

template <class T>
using ByName = std::map<std::string, T, std::less<>>;

// A knob that is left out keeps its preferred value.
using KnobValues = ByName<int64_t>;

struct StreamChoice {
  int streams = 1;
  Heuristic heuristic = Heuristic::kChains;

  bool operator==(const StreamChoice&) const = default;
};

struct Choices {
  ByName<KnobValues> kernels = {};  // By KernelKey.
  ByName<StreamChoice> plans = {};  // By WorkloadKey.

  bool operator==(const Choices&) const = default;

  int64_t Count() const {
    size_t count = plans.size();
    for (const auto& [key, values] : kernels) count += values.size();
    return static_cast<int64_t>(count);
  }
};

// What a set of choices was measured on. It serves nothing else.
struct Subject {
  std::string hardware;
  int threads = 0;  // 0 for a GPU.
  std::string precision;
  std::string model;  // A ModelKey.

  auto operator<=>(const Subject&) const = default;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_CHOICES_CHOICES_H_
