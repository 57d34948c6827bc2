#ifndef BRAID_ENGINE_TUNING_TUNED_CHOOSER_H_
#define BRAID_ENGINE_TUNING_TUNED_CHOOSER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/plan/planner.h"
#include "engine/runtime/kernel_request.h"
#include "engine/tuning/choices.h"

namespace braid::engine {

// Makes a session follow choices. One thread at a time may call it.
class TunedChooser : public Chooser {
 public:
  // Null, after a warning on standard error, if the file has no entry for the subject or cannot be
  // read.
  static std::shared_ptr<TunedChooser> Load(const std::string& path, const Subject& subject);

  // `origin` begins its warnings.
  explicit TunedChooser(Choices choices, std::string origin = {})
      : choices_(std::move(choices)), origin_(std::move(origin)) {}
  virtual ~TunedChooser() = default;

  // A value outside the knob's bounds gives way to the preferred one, with one warning in all.
  int64_t Choose(const PrepareContext& kernel, const Knob& knob) override;

  // The options to arrange a workload with. A number of streams that they give stands.
  virtual PlannerOptions Adjust(const Workload& workload, PlannerOptions options);

 protected:
  std::optional<int64_t> Find(std::string_view key, std::string_view knob) const;

 private:
  const Choices choices_;
  const std::string origin_;
  bool warned_ = false;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TUNING_TUNED_CHOOSER_H_
