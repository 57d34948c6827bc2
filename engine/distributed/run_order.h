#ifndef BRAID_ENGINE_DISTRIBUTED_RUN_ORDER_H_
#define BRAID_ENGINE_DISTRIBUTED_RUN_ORDER_H_

#include <sys/types.h>

#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "engine/distributed/rendezvous.h"
#include "engine/execute/run_limits.h"

namespace braid::engine {

// Gives runs their turns in the order of the calls. Any thread may call it, and it allocates
// nothing.
//
// Between processes the n-th runs meet, so it also keeps what tells whether they are one request.
// Two threads that have runs outstanding at once have raced: another process may have seen them in
// the other order, and from then on its n-th run may be any. A call still has a known identity, its
// label, if it is the k-th of the main thread, or the k-th in the callback of a run that has one.
class RunOrder {
 public:
  static constexpr uint64_t kNoLabel = 0;

  // A run's place in the order, and then its turn until it is destroyed, on any thread.
  class Ticket {
   public:
    // `shared_inputs`, if given, are the same in all processes, and must outlive this.
    explicit Ticket(RunOrder& order, const TensorMap* shared_inputs = nullptr);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    // A run that never had its turn fails in the other processes too.
    ~Ticket();

    absl::Status AwaitTurn(const RunOptions& options);
    uint64_t label() const { return label_; }

   private:
    friend class RunOrder;

    RunOrder& order_;
    const TensorMap* const shared_inputs_;
    const pid_t thread_;
    uint64_t label_ = kNoLabel;
    bool had_turn_ = false;
    Ticket* previous_ = nullptr;
    Ticket* next_ = nullptr;
    int64_t skipped_after_ = 0;  // Runs that gave up between this one and the next.
  };

  // Marks this thread as being in the callback of the run with that label.
  class Callback {
   public:
    Callback(const RunOrder* order, uint64_t label);
    Callback(const Callback&) = delete;
    Callback& operator=(const Callback&) = delete;
    ~Callback();

   private:
    friend class RunOrder;

    const RunOrder* const order_;
    const uint64_t label_;
    Callback* const outer_;
    uint64_t calls_ = 0;
  };

  // The run whose turn it is.
  struct Current {
    uint64_t label = kNoLabel;
    const TensorMap* shared_inputs = nullptr;
    bool raced = false;  // Whether threads ever have, so far.
  };

  // `processes` is null if all the ranks are here, and must otherwise outlive this.
  explicit RunOrder(Rendezvous* processes) : processes_(processes) {}

  Current current();

 private:
  uint64_t NextLabel(pid_t thread);

  Rendezvous* const processes_;
  std::mutex mutex_;
  std::condition_variable_any advanced_;
  Ticket* first_ = nullptr;
  Ticket* last_ = nullptr;
  absl::StatusCode why_skipped_ = absl::StatusCode::kCancelled;  // Of the latest to give up.
  uint64_t main_threads_calls_ = 0;
  bool raced_ = false;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_RUN_ORDER_H_
