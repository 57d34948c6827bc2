#ifndef BRAID_ENGINE_GENERATION_STEP_RUNNER_H_
#define BRAID_ENGINE_GENERATION_STEP_RUNNER_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "braid/generator.h"
#include "engine/session/rank_session.h"

namespace braid::engine {

// One conversation's part of a step.
struct StepPart {
  std::span<const int64_t> tokens;
  int64_t position = 0;  // Of the first.
  std::span<const int32_t> blocks = {};
  // If a token is to be sampled after the last, how. Otherwise null.
  const GenerationRequest* sampling = nullptr;
  float draw = 0;
  std::span<const uint8_t> seen = {};  // See SampleOperand. Empty if there is no penalty.
};

// A decoder and its paged KV cache on a device. One thread at a time may run steps.
class StepRunner {
 public:
  // A `device` that is given takes the place of the one that the options name.
  static absl::StatusOr<std::unique_ptr<StepRunner>> Create(
      const Graph& source, const GeneratorOptions& options, std::span<const Backend> backends,
      std::unique_ptr<Device> device = nullptr);

  // With the context as the model allows it.
  const GeneratorOptions& options() const { return options_; }
  int64_t vocabulary() const { return vocabulary_; }
  int64_t blocks() const { return blocks_; }
  RankSession& session() const { return *session_; }

  // Returns, after a failure too, only when the step has completed on all its streams. The parts
  // keep within the options.
  absl::Status Run(std::span<const StepPart> parts);
  // Its tensors, which hold until the next call.
  struct Tensors {
    TensorMap inputs;
    TensorMap outputs;
  };
  absl::StatusOr<Tensors> Fill(std::span<const StepPart> parts);

  // Of the last step, for the parts that sampled, counted in their order.
  int64_t Sampled(int64_t pick) const;
  std::span<const float> Logits(int64_t pick) const;

 private:
  StepRunner() = default;

  absl::Status AllocateBuffers();
  // Of a step that only decodes.
  int64_t Padded(int64_t tokens) const;

  GeneratorOptions options_;
  int64_t vocabulary_ = 0;
  int64_t blocks_ = 0;
  std::unique_ptr<RankSession> session_;
  Tensors buffers_;  // For the largest step.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_STEP_RUNNER_H_
