#ifndef BRAID_GENERATOR_H_
#define BRAID_GENERATOR_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "braid/graph.h"
#include "braid/session.h"
#include "braid/status.h"
#include "braid/tensor.h"

namespace braid {

struct GeneratorOptions {
  // Of one device. Its `seed` serves the requests that have none.
  SessionOptions session = {};
  // The KV cache of all conversations together keeps within both. On a CPU it takes memory only as
  // it fills.
  int64_t kv_cache_tokens = 16384;
  int64_t kv_cache_bytes = int64_t{4} << 30;
  DType kv_cache_type = kFloat32;  // Or kFloat16, or kBFloat16.
  // The most tokens of one conversation. The model or the KV cache may allow fewer.
  int64_t max_context = 8192;
  // The conversations that share a step. Further ones wait.
  int max_conversations = 64;
  // The most tokens of a step, and so of a prompt's chunk. Fewer hold the others up for less time.
  int max_step_tokens = 256;
  // Lets requests have `on_logits`. On a GPU every step then copies its logits to the host.
  bool logits = false;
};

struct Generation {
  enum Reason { kStopToken, kLength };

  std::vector<int64_t> tokens;  // The new ones, with the stop token.
  Reason reason = kLength;
  int64_t cached_tokens = 0;  // Those of the prompt that were found in the KV cache.
};

struct GenerationRequest {
  std::vector<int64_t> prompt = {};
  // The most new tokens. By default, as many as the context has room for.
  std::optional<int64_t> max_tokens = {};
  std::vector<int64_t> stop_tokens = {};

  // These apply in this order. Tokens that tie at a limit are all kept.
  // Divides the positive logits, and multiplies the negative ones, of the conversation's tokens.
  float repetition_penalty = 1;
  float temperature = 0;  // With 0, the likeliest token is taken.
  int64_t top_k = 0;      // With 0, all are kept.
  float top_p = 1;
  std::optional<uint64_t> seed = {};

  // These are called on the generator's thread, and hold up every conversation. They may submit and
  // cancel, but must not throw, wait for a generation or destroy the generator.
  // Before each new token, the model's own logits, which last until it returns.
  std::function<void(std::span<const float>)> on_logits = {};
  std::function<void(int64_t token)> on_token = {};
  // Once, before the request counts as done. If the request is refused, Submit calls it.
  std::function<void(const StatusOr<Generation>&)> on_done = {};
};

// A request that Submit took. Any thread may call it, and dropping it does not stop the request.
class PendingGeneration {
 public:
  bool done() const;
  // Blocks until the request is done.
  StatusOr<Generation> Wait() const;
  // Returns at once. Unless the request is done first, it ends with kCancelled after the step that
  // is under way.
  void Cancel() const;

 private:
  friend class Generator;
  struct Rep;

  explicit PendingGeneration(std::shared_ptr<Rep> rep) : rep_(std::move(rep)) {}

  std::shared_ptr<Rep> rep_;
};

struct GeneratorStats {
  int64_t steps = 0;
  int64_t computed_tokens = 0;  // Those that steps were given, from prompts or generated.
  int64_t preemptions = 0;      // How often a conversation gave up its blocks to an older one.
  int64_t plans_built = 0;
  MemoryUsage memory = {};  // Its `state` is the whole KV cache.
};

// Generates tokens for many conversations at once, on a thread of its own. Any thread may call it.
// Destruction cancels the requests that are not done.
class Generator {
 public:
  // `decoder` takes token ids and a KV cache, and gives logits and the longer cache. If Braid
  // cannot prove that it means what that usually does, the error says what it did not recognize.
  static StatusOr<Generator> Create(const Graph& decoder, const GeneratorOptions& options = {});

  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  int64_t vocabulary() const;
  // The most that a prompt and its new tokens may have together.
  int64_t max_context() const;
  // Such as "cpu:0".
  const std::string& device() const;
  GeneratorStats stats() const;

  // Queues a request and returns at once. A bad one fails alone.
  PendingGeneration Submit(GenerationRequest request) const;

 private:
  struct Rep;

  explicit Generator(std::unique_ptr<Rep> rep);

  std::unique_ptr<Rep> rep_;
};

}  // namespace braid

#endif  // BRAID_GENERATOR_H_
