#ifndef BRAID_ENGINE_RUNTIME_WORKSHOP_H_
#define BRAID_ENGINE_RUNTIME_WORKSHOP_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "braid/session.h"
#include "engine/passes/narrow_products.h"
#include "engine/runtime/choices/tuned_chooser.h"
#include "engine/runtime/constant_store.h"
#include "engine/runtime/fallback.h"
#include "engine/runtime/host_evaluator.h"
#include "engine/runtime/membership.h"
#include "engine/runtime/options.h"
#include "engine/runtime/run_limits.h"

namespace braid::engine {

// What all the compilers of a session share. Both devices must outlive it.
struct Workshop {
  Workshop(Device& target, HostEvaluator& host, SessionOptions settings, const Membership& ranks,
           std::shared_ptr<TunedChooser> tuned = nullptr)
      : device(target),
        options(std::move(settings)),
        membership(ranks),
        evaluate(host.AsFunction()),
        constants(target),
        chooser(std::move(tuned)) {
    if (options.fallback && !device.shares_host_memory()) {
      fallback.emplace(device, host.device(), membership.link, WarningsOf(options));
    }
  }

  DeviceRates Rates() const {
    DeviceRates rates = device.rates();
    rates.link_bytes_per_ns = membership.link_bytes_per_ns.value_or(rates.link_bytes_per_ns);
    return rates;
  }

  // Needs the mutex.
  PlannerOptions Tuned(const Workload& workload, const PlannerOptions& usual) const {
    return chooser != nullptr ? chooser->Adjust(workload, usual) : usual;
  }

  Device& device;
  const SessionOptions options;
  const Membership membership;
  std::atomic<int64_t> plans_built = 0;

  RunMutex mutex;  // Held for a whole compilation, which alone may use what follows.
  NarrowWeights narrow_weights;
  const Evaluator evaluate;
  ConstantStore constants;
  std::optional<Fallback> fallback;
  const std::shared_ptr<TunedChooser> chooser;  // Null without tuning.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_WORKSHOP_H_
