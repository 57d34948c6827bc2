#ifndef BRAID_ENGINE_COMPILE_COMPILE_CONTEXT_H_
#define BRAID_ENGINE_COMPILE_COMPILE_CONTEXT_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "braid/session.h"
#include "engine/compile/choices/tuned_chooser.h"
#include "engine/compile/host_evaluator.h"
#include "engine/compile/rank_info.h"
#include "engine/compile/shape_cache.h"
#include "engine/compile/warnings.h"
#include "engine/execute/run_limits.h"
#include "engine/lower/constant_store.h"
#include "engine/lower/fallback.h"
#include "engine/passes/partition/parallel.h"
#include "engine/passes/pipeline.h"
#include "engine/passes/target.h"

namespace braid::engine {

// What all the compilers of a session share. Both devices must outlive it.
struct CompileContext {
  CompileContext(Device& own, HostEvaluator& host, SessionOptions settings, const RankInfo& ranks,
                 std::shared_ptr<TunedChooser> tuned = nullptr)
      : device(own),
        options(std::move(settings)),
        rank_info(ranks),
        target(rank_info.share().ranks > 1 && (options.parallel == Parallel::kData ||
                                               options.parallel == Parallel::kTensor)
                   ? Target(own).Declining(NeedsDecompositionToShard)
                   : Target(own)),
        evaluate(host.AsFunction()),
        constants(own),
        chooser(std::move(tuned)),
        cache(options.cache_limit) {
    if (options.fallback && !device.shares_host_memory()) {
      fallback.emplace(device, host.device(), rank_info.link, WarningsOf(options));
    }
  }

  DeviceRates Rates() const {
    DeviceRates rates = device.rates();
    rates.link_bytes_per_ns = rank_info.link_bytes_per_ns.value_or(rates.link_bytes_per_ns);
    return rates;
  }

  PassOptions ForPasses(const SegmentRole& role = {}) {
    return {.target = target,
            .evaluate = evaluate,
            .share = rank_info.share(),
            .places = rank_info.link != nullptr ? rank_info.places : std::span(&place, 1),
            .parallel = options.parallel,
            .role = role,
            .seed = options.seed,
            .entropy = rank_info.entropy,
            .precision = options.precision,
            .narrow_weights = &narrow_weights,
            .warn = WarningsOf(options)};
  }

  // Needs the mutex.
  PlannerOptions Tuned(const Workload& workload, const PlannerOptions& usual) const {
    return chooser != nullptr ? chooser->Adjust(workload, usual) : usual;
  }

  Device& device;
  const Place place = device.place();
  const SessionOptions options;
  const RankInfo rank_info;
  const Target target;
  std::atomic<int64_t> plans_built = 0;

  RunMutex mutex;  // Held for a whole compilation, which alone may use what follows.
  NarrowWeights narrow_weights;
  const Evaluator evaluate;
  ConstantStore constants;
  std::optional<Fallback> fallback;
  const std::shared_ptr<TunedChooser> chooser;  // Null without tuning.

  ShapeCache cache;  // Any thread may use it.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_COMPILE_CONTEXT_H_
