#include "engine/tuning/kernel_search.h"

#include <algorithm>
#include <utility>

namespace braid::engine {
namespace {

// A candidate must take this share of the best time, or less, in two trials running.
constexpr double kBetter = 0.97;
// A gain so large is no accident, and needs no second trial.
constexpr double kFarBetter = 0.6;
// A loser that is no slower than this may yet win with other values of knobs that only it has.
constexpr double kPromising = 3;

}  // namespace

KernelSearch::KernelSearch(const ByName<Asked>& asked, int threads)
    : threads_(threads), width_(asked.size()) {
  for (const auto& [key, defaults] : asked) {
    Kernel& kernel = kernels_[key];
    kernel.tried.emplace();
    Expand(kernel, {{}, defaults.knobs}, true);
  }
  Generate();
}

void KernelSearch::Expand(Kernel& kernel, Origin origin, bool of_best) {
  for (const KnobRange& knob : origin.knobs) kernel.known_knobs.insert(knob.name);
  origins_.push_back(std::move(origin));
  pending_.push_back({&kernel, of_best});
}

void KernelSearch::Generate() {
  const std::vector<std::vector<KnobValues>> neighbors = NeighborsOfAll(origins_, threads_);
  for (size_t i = 0; i < neighbors.size(); ++i) {
    Kernel& kernel = *pending_[i].kernel;
    if (pending_[i].of_best) kernel.queue.clear();
    std::deque<KnobValues>& queue = pending_[i].of_best ? kernel.queue : kernel.side_queue;
    queue.insert(queue.end(), neighbors[i].begin(), neighbors[i].end());
  }
  origins_.clear();
  pending_.clear();
}

// Brings the next candidate to the front of the queue, if there is one.
bool KernelSearch::Advance(Kernel& kernel) {
  if (kernel.won) return true;
  for (;;) {
    if (kernel.queue.empty()) kernel.queue.swap(kernel.side_queue);
    if (kernel.queue.empty()) return false;
    if (!kernel.tried.contains(kernel.queue.front())) return true;
    kernel.queue.pop_front();
  }
}

std::optional<ByName<KnobValues>> KernelSearch::Propose() {
  ByName<KnobValues> values;
  size_t varied = 0;
  for (auto& [key, kernel] : kernels_) {
    kernel.on_trial = varied < width_ && Advance(kernel);
    if (kernel.on_trial) ++varied;
    values[key] = kernel.on_trial ? kernel.queue.front() : kernel.best;
  }
  if (varied == 0) return std::nullopt;
  return values;
}

void KernelSearch::Judge(Kernel& kernel, const Asked& asked, double ratio) {
  const std::optional<double> won = std::exchange(kernel.won, std::nullopt);
  const KnobValues proposed = std::move(kernel.queue.front());
  kernel.queue.pop_front();
  kernel.tried.insert(proposed);
  // Changing one knob can remove a later one, or move its bounds or its preferred value.
  KnobValues values;
  for (const KnobRange& knob : asked.knobs) {
    const auto set = proposed.find(knob.name);
    if (set != proposed.end() && !asked.refused.contains(knob.name)) values.insert(*set);
  }
  if (!asked.refused.empty()) {
    kernel.queue.push_front(std::move(values));
    return;
  }
  if (values != proposed && !kernel.tried.insert(values).second) return;

  ratio = std::max(ratio, won.value_or(0));
  if (ratio >= kBetter * kernel.best_ratio) {
    Origin side{std::move(values), asked.knobs};
    std::erase_if(side.knobs,
                  [&](const KnobRange& k) { return kernel.known_knobs.contains(k.name); });
    if (!side.knobs.empty() && ratio < kPromising * kernel.best_ratio) {
      Expand(kernel, std::move(side), false);
    }
  } else if (!won && ratio >= kFarBetter * kernel.best_ratio) {
    kernel.won = ratio;
    kernel.queue.push_front(std::move(values));
  } else {
    kernel.best = values;
    kernel.best_ratio = ratio;
    Expand(kernel, {std::move(values), asked.knobs}, true);
  }
}

void KernelSearch::Record(const ByName<Asked>& asked, const ByName<double>& ms,
                          const ByName<double>& reference_ms) {
  for (auto& [key, kernel] : kernels_) {
    if (!kernel.on_trial) continue;
    const auto knobs = asked.find(key);
    const auto own = ms.find(key);
    const auto reference = reference_ms.find(key);
    if (knobs == asked.end() || own == ms.end() || reference == reference_ms.end() ||
        own->second <= 0 || reference->second <= 0) {
      // It was prepared, but these inputs do not run it.
      kernel.won.reset();
      kernel.queue.clear();
      kernel.side_queue.clear();
      continue;
    }
    kernel.reference_ms = reference->second;
    Judge(kernel, knobs->second, own->second / reference->second);
  }
  Generate();
}

void KernelSearch::RecordFailure() {
  const auto is_on_trial = [](const auto& entry) { return entry.second.on_trial; };
  width_ = std::ranges::count_if(kernels_, is_on_trial) / 2;
  if (width_ > 0) return;
  width_ = kernels_.size();
  Kernel& culprit = std::ranges::find_if(kernels_, is_on_trial)->second;
  culprit.won.reset();
  culprit.tried.insert(culprit.queue.front());
}

void KernelSearch::Rebase() {
  for (auto& [key, kernel] : kernels_) {
    const double ratio = std::exchange(kernel.best_ratio, 1);
    kernel.rebased *= ratio;
    kernel.reference_ms *= ratio;
    if (kernel.won) *kernel.won /= ratio;
  }
}

ByName<KnobValues> KernelSearch::Best(double least_gain) const {
  ByName<KnobValues> best;
  for (const auto& [key, kernel] : kernels_) {
    if (!kernel.best.empty() && 1 - kernel.best_ratio * kernel.rebased >= least_gain) {
      best[key] = kernel.best;
    }
  }
  return best;
}

double KernelSearch::SavedMs() const {
  double saved = 0;
  for (const auto& [key, kernel] : kernels_) saved += kernel.reference_ms * (1 - kernel.best_ratio);
  return saved;
}

int64_t KernelSearch::TrialsLeft() const {
  size_t most = 0;
  for (const auto& [key, kernel] : kernels_) {
    most = std::max(most, kernel.queue.size() + kernel.side_queue.size());
  }
  return static_cast<int64_t>(most);
}

}  // namespace braid::engine
