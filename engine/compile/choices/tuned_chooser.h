#ifndef BRAID_ENGINE_COMPILE_CHOICES_TUNED_CHOOSER_H_
#define BRAID_ENGINE_COMPILE_CHOICES_TUNED_CHOOSER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/compile/choices/choices.h"
#include "engine/lower/kernel_request.h"
#include "engine/plan/planner.h"

namespace braid::engine {

// Makes a session follow choices. One thread at a time may call it.
class TunedChooser : public Chooser {
 public:
  using Warn = std::function<void(std::string_view)>;

  // Null, after a warning, if the file has no entry for the subject or cannot be read.
  static std::shared_ptr<TunedChooser> Load(const std::string& path, const Subject& subject,
                                            const Warn& warn);

  explicit TunedChooser(Choices choices, Warn warn = nullptr)
      : choices_(std::move(choices)), warn_(std::move(warn)) {}
  virtual ~TunedChooser() = default;

  // A value outside the knob's bounds gives way to the preferred one, with one warning in all.
  int64_t Choose(const PrepareContext& kernel, const Knob& knob) override;

  // The options to arrange a workload with. A number of streams that they give stands.
  virtual PlannerOptions Adjust(const Workload& workload, PlannerOptions options);

 protected:
  std::optional<int64_t> Find(std::string_view key, std::string_view knob) const;

 private:
  const Choices choices_;
  Warn warn_;  // Null once it has been called.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_CHOICES_TUNED_CHOOSER_H_
