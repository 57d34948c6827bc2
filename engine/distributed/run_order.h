#ifndef BRAID_ENGINE_DISTRIBUTED_RUN_ORDER_H_
#define BRAID_ENGINE_DISTRIBUTED_RUN_ORDER_H_

#include <sys/types.h>

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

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

  // A run's place in the order, and then its turn until it passes that on or is destroyed, on any
  // thread. A pause is no run: other processes know nothing of it, and it has the session to
  // itself.
  class Ticket {
   public:
    enum Kind { kRun, kPause };

    // `shared_inputs`, if given, are the same in all processes, and must outlive this.
    explicit Ticket(RunOrder& order, const TensorMap* shared_inputs = nullptr, Kind kind = kRun);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    // A run that never had its turn fails in the other processes too.
    ~Ticket();

    absl::Status AwaitTurn(const RunOptions& options);
    // These three are for a run that has had its turn.
    // Lets the next run start.
    void Pass();
    // Waits until the runs before it are gone.
    void AwaitEarlier();
    // The same, and then it no longer counts as outstanding.
    void Retire();

    uint64_t label() const { return label_; }

   private:
    friend class RunOrder;

    RunOrder& order_;
    const TensorMap* const shared_inputs_;
    const Kind kind_;
    bool is_outstanding_ = false;
    bool has_passed_ = false;
    std::thread::id holder_;  // That which awaited its turn.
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
  // A run that has started cannot end before those ahead of it. So one that may end early waits
  // for them first, unless runs `must_overlap`.
  explicit RunOrder(Rendezvous* processes, bool must_overlap = false)
      : processes_(processes), must_overlap_(must_overlap) {}

  Current current();
  // The ticket whose turn this thread has awaited, if there is one.
  Ticket* HeldByThisThread();

 private:
  // These need the mutex.
  void Skip(Ticket* after, int64_t runs);
  uint64_t NextLabel(pid_t thread);

  Rendezvous* const processes_;
  const bool must_overlap_;
  std::mutex mutex_;
  std::condition_variable_any advanced_;
  Ticket* first_ = nullptr;
  Ticket* last_ = nullptr;
  absl::StatusCode why_skipped_ = absl::StatusCode::kCancelled;  // Of the latest to give up.
  uint64_t main_threads_calls_ = 0;
  int64_t outstanding_ = 0;
  pid_t latest_thread_ = 0;
  bool raced_ = false;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_RUN_ORDER_H_
