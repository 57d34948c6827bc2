#ifndef BRAID_ENGINE_RUNTIME_WORKSHOP_H_
#define BRAID_ENGINE_RUNTIME_WORKSHOP_H_

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include "braid/session.h"
#include "engine/runtime/constant_store.h"
#include "engine/runtime/fallback.h"
#include "engine/runtime/host_evaluator.h"
#include "engine/runtime/membership.h"

namespace braid::engine {

class Chooser;

// What all the compilers of a session share. Both devices must outlive it.
struct Workshop {
  Workshop(Device& target, HostEvaluator& host, SessionOptions settings, const Membership& ranks)
      : device(target),
        options(std::move(settings)),
        membership(ranks),
        evaluate(host.AsFunction()),
        constants(target) {
    if (options.fallback && !device.shares_host_memory()) {
      fallback.emplace(device, host.device(), membership.link);
    }
  }

  DeviceRates Rates() const {
    DeviceRates rates = device.rates();
    rates.link_bytes_per_ns = membership.link_bytes_per_ns.value_or(rates.link_bytes_per_ns);
    return rates;
  }

  Device& device;
  const SessionOptions options;
  const Membership membership;  // Its spans hold only while the session is being created.
  std::atomic<int64_t> plans_built = 0;

  std::mutex mutex;  // Held for a whole compilation, which alone may use what follows.
  const Evaluator evaluate;
  ConstantStore constants;
  std::optional<Fallback> fallback;
  Chooser* chooser = nullptr;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_WORKSHOP_H_
