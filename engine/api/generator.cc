#include "braid/generator.h"

#include <condition_variable>
#include <mutex>
#include <random>
#include <system_error>
#include <thread>
#include <utility>

#include "engine/api/access.h"
#include "engine/api/boundary.h"
#include "engine/core/entropy.h"
#include "engine/core/fork.h"
#include "engine/generation/batcher.h"

namespace braid {

struct PendingGeneration::Rep {
  Rep(GenerationRequest request, uint64_t seed) : conversation(std::move(request), seed) {}

  const engine::ProcessMark process;
  engine::Conversation conversation;
};

bool PendingGeneration::done() const {
  return rep_->conversation.done() || rep_->process.inherited();
}

StatusOr<Generation> PendingGeneration::Wait() const {
  if (!rep_->conversation.done())
    BRAID_RETURN_IF_ERROR(engine::ToPublic(rep_->process.Check("request")));
  return rep_->conversation.Wait();
}

void PendingGeneration::Cancel() const { rep_->conversation.Cancel(); }

struct Generator::Rep {
  // All that has threads or locks.
  struct Live {
    explicit Live(std::unique_ptr<engine::StepRunner> made)
        : runner(std::move(made)),
          batcher(*runner),
          seeds(runner->options().session.seed.value_or(engine::DrawEntropy())),
          thread([this](const std::stop_token& stop) { Serve(stop); }) {}

    void Serve(const std::stop_token& stop) {
      const engine::DefaultFloatMode mode;
      for (;;) {
        std::unique_lock lock(mutex);
        submitted.wait(lock, stop, [&] { return !inbox.empty() || !batcher.idle(); });
        batcher.Add(inbox);
        has_stopped = stop.stop_requested();
        lock.unlock();
        if (has_stopped) return batcher.FailAll(engine::Cancelled());
        batcher.Step();
      }
    }

    const std::unique_ptr<engine::StepRunner> runner;
    engine::Batcher batcher;
    std::mutex mutex;
    std::condition_variable_any submitted;
    engine::Conversations inbox;
    bool has_stopped = false;  // Callbacks may still submit.
    std::mt19937_64 seeds;
    std::jthread thread;  // Last, so that it ends before anything else goes.
  };

  explicit Rep(std::unique_ptr<engine::StepRunner> runner)
      : device(runner->session().device().place().ToString()), live(new Live(std::move(runner))) {}

  const std::string device;
  const engine::ProcessOwned<Live> live;
};

Generator::Generator(std::unique_ptr<Rep> rep) : rep_(std::move(rep)) {}
Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

StatusOr<Generator> Generator::Create(const Graph& decoder, const GeneratorOptions& options) {
  return engine::AtBoundary([&]() -> absl::StatusOr<Generator> {
    BRAID_ASSIGN_OR_RETURN(std::unique_ptr<engine::StepRunner> runner,
                           engine::StepRunner::Create(engine::Access::Source(decoder), options,
                                                      engine::LinkedBackends()));
    try {
      return Generator(std::make_unique<Rep>(std::move(runner)));
    } catch (const std::system_error& error) {
      return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
    }
  });
}

int64_t Generator::vocabulary() const { return rep_->live->runner->vocabulary(); }
int64_t Generator::max_context() const { return rep_->live->runner->options().max_context; }
const std::string& Generator::device() const { return rep_->device; }

GeneratorStats Generator::stats() const {
  const Rep::Live& live = *rep_->live;
  GeneratorStats stats{live.batcher.steps(), live.batcher.computed_tokens(),
                       live.batcher.preemptions(), live.runner->session().plans_built()};
  live.runner->session().AddMemory(stats.memory);
  return stats;
}

PendingGeneration Generator::Submit(GenerationRequest request) const {
  Rep::Live& live = *rep_->live;
  absl::Status status = rep_->live.get_deleter().process.Check("generator");
  uint64_t seed = 0;
  if (status.ok()) {
    const std::scoped_lock lock(live.mutex);
    seed = live.seeds();
  }
  const auto pending = std::make_shared<PendingGeneration::Rep>(std::move(request), seed);
  status.Update(
      engine::CatchOutOfMemory([&] { return pending->conversation.Accept(*live.runner); }));
  if (status.ok()) {
    const std::scoped_lock lock(live.mutex);
    if (live.has_stopped) {
      status = engine::Cancelled();
    } else {
      live.inbox.emplace_back(pending, &pending->conversation);
      live.submitted.notify_one();
    }
  }
  if (!status.ok()) pending->conversation.Finish(status);
  return PendingGeneration(pending);
}

}  // namespace braid
