#ifndef BRAID_ENGINE_TUNING_KERNEL_SEARCH_H_
#define BRAID_ENGINE_TUNING_KERNEL_SEARCH_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/compile/choices/choices.h"
#include "engine/tuning/candidates.h"

namespace braid::engine {

// What the kernels of one key did while they were prepared.
struct Asked {
  std::vector<KnobRange> knobs = {};
  std::set<std::string> refused = {};  // The knobs whose value was out of bounds.
};

// Climbs from the defaults, one knob at a time and for all of a model's kernels at once, so the
// trials that it needs do not grow with the model. It measures nothing itself.
class KernelSearch {
 public:
  // `asked` is of the defaults. Candidates are generated on `threads`.
  KernelSearch(const ByName<Asked>& asked, int threads);

  // The values for the next trial, or nothing if the search is over. Record or RecordFailure must
  // follow.
  std::optional<ByName<KnobValues>> Propose();
  // Each kernel's time in that trial, and in a reference that ran beside it. At first the reference
  // has the defaults.
  void Record(const ByName<Asked>& asked, const ByName<double>& ms,
              const ByName<double>& reference_ms);
  // The trial could not run. Later ones vary fewer kernels, until the one at fault is found.
  void RecordFailure();
  // From now on the reference has the best values so far.
  void Rebase();

  // The best values of the kernels that they make faster by this share of their time, or more.
  ByName<KnobValues> Best(double least_gain = 0) const;
  // What the best values are expected to save of the reference's time.
  double SavedMs() const;
  // Of those that are known so far.
  int64_t TrialsLeft() const;

 private:
  struct Kernel {
    KnobValues best;
    double best_ratio = 1;      // To the reference's time.
    double rebased = 1;         // The reference's time over that of the defaults.
    double reference_ms = 0;    // As last measured.
    std::optional<double> won;  // The ratio of the queue's first, which now has to repeat it.
    bool on_trial = false;      // The queue's first is.
    std::deque<KnobValues> queue;
    std::deque<KnobValues> side_queue;  // Variants of losers that have knobs of their own.
    std::set<KnobValues> tried;
    std::set<std::string> known_knobs;
  };

  // Neighbors that have yet to be generated.
  struct Pending {
    Kernel* kernel = nullptr;
    bool of_best = true;
  };

  void Generate();
  static bool Advance(Kernel& kernel);
  void Judge(Kernel& kernel, const Asked& asked, double ratio);
  void Expand(Kernel& kernel, Origin origin, bool of_best);

  const int threads_;
  ByName<Kernel> kernels_;
  std::vector<Origin> origins_;
  std::vector<Pending> pending_;  // By origin.
  size_t width_;                  // The most kernels that a trial varies.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TUNING_KERNEL_SEARCH_H_
