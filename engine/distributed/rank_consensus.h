#ifndef BRAID_ENGINE_DISTRIBUTED_RANK_CONSENSUS_H_
#define BRAID_ENGINE_DISTRIBUTED_RANK_CONSENSUS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/device/communicator.h"
#include "engine/distributed/recently_used.h"
#include "engine/distributed/rendezvous.h"
#include "engine/distributed/run_order.h"
#include "engine/session/rank_session.h"

namespace braid::engine {

// What the ranks settle before and after each segment that meets, so that all run or none does, and
// all succeed or none does. Each call takes the runs and statuses of this process's ranks, and
// every process makes it. When all is well and the plans are known, it allocates nothing. For one
// thread at a time.
class RankConsensus {
 public:
  // `world` and `rendezvous` are null if all the ranks are here. With `same_inputs`, elements must
  // agree too. All three objects must outlive this.
  RankConsensus(World* world, Rendezvous* rendezvous, RunOrder& order, bool same_inputs);

  // See Rendezvous::Refusal.
  static std::string Refusal(absl::StatusCode why);

  // For a graph whose collectives do not depend on its inputs' shapes. They are still verified.
  void AllowUnevenInputs() { same_shapes_ = false; }

  // What a run carries from one agreement to the next.
  struct Progress {
    const TensorMap* inputs = nullptr;  // Of the model, if all ranks have the same.
    bool has_met = false;
    bool is_one_request = false;  // Whether that is known, whatever threads did.
  };

  // Checks that the runs are one request, compares shapes, and verifies new plans together.
  // `device` is the first run's. The wait for other processes ends with the run's `options`.
  absl::Status ToStart(std::span<const ActiveRun> runs, std::span<const absl::Status> statuses,
                       Device& device, const RunOptions& options, Progress& progress);
  absl::Status OnOutcome(std::span<const ActiveRun> runs, std::span<const absl::Status> statuses,
                         const Progress& progress);

  // Whether another process was lost, for good.
  const absl::Status& lost() const { return lost_; }

 private:
  // A rank's word. That of a failure is followed by its message.
  struct Ballot {
    absl::StatusCode code = absl::StatusCode::kOk;
    uint32_t shapes = 0;
    uint32_t elements = 0;
    uint32_t collectives = 0;
    uint32_t passed = 0;       // The collectives of all ranks before the step that failed.
    uint8_t is_last = 0;       // Of the run's meetings.
    uint8_t has_elements = 0;  // Whether `elements` covers inputs that all processes share.
    uint16_t raced = 0;        // This and the label are RunOrder's.
    uint64_t label = RunOrder::kNoLabel;
  };

  static void Write(const Ballot& ballot, std::string_view message, std::string& text);
  absl::StatusOr<Ballot> OpeningBallot(const ActiveRun& run, Device& device,
                                       const Progress& progress);
  // Leaves every rank's text in `texts_`. `neighbor` is the collective to name if that fails.
  absl::Status Collect(std::string_view when, std::string_view neighbor);
  absl::Status CollectOpening(std::string_view neighbor, const RunOptions& options);
  absl::Status NoteExchange(std::string_view when, std::string_view neighbor,
                            const absl::Status& status);
  absl::Status CompareInputs(Progress& progress) const;
  absl::Status CheckNoRace(const Progress& progress) const;
  Ballot BallotOf(size_t rank) const;
  absl::Status EarliestFailure() const;
  absl::Status VerifyTogether(std::span<const ActiveRun> runs, std::string_view neighbor);

  World* const world_;
  Rendezvous* const rendezvous_;
  RunOrder& order_;
  const bool same_inputs_;
  bool same_shapes_ = true;
  GrowingBuffer window_;
  std::vector<std::string> own_;
  std::vector<std::string> texts_;  // By rank.
  std::vector<uint32_t> key_;
  // The ranks' collectives, as they have been verified. It is the same in every process.
  RecentlyUsed<std::vector<uint32_t>> verified_;
  absl::Status lost_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_RANK_CONSENSUS_H_
