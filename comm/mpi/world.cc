#include "comm/mpi/world.h"

#include <sys/utsname.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <vector>

#include "absl/base/no_destructor.h"
#include "comm/mpi/collectives.h"
#include "comm/mpi/launcher.h"
#include "comm/mpi/links.h"
#include "comm/mpi/loader.h"

namespace braid::mpi {
namespace {

using engine::Collective;
using engine::Share;

// A message's length, and the message itself if it fits.
struct Envelope {
  int64_t size = 0;
  char text[64] = "";
};

// A thread's attempt to join. Two that overlap on one communicator have raced, and another process
// may pair them with its own the other way round.
class Attempt {
 public:
  explicit Attempt(const void* communicator) {
    // Threads may each have a copy of the handle. Every MPI's has at least these bytes.
    if (communicator != nullptr) std::memcpy(&handle_, communicator, sizeof(handle_));
    const std::scoped_lock lock(Open().mutex);
    for (Attempt* other : Open().attempts) {
      if (other->handle_ == handle_) raced_ = other->raced_ = true;
    }
    Open().attempts.push_back(this);
  }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  ~Attempt() {
    const std::scoped_lock lock(Open().mutex);
    std::erase(Open().attempts, this);
  }

  bool raced() const {
    const std::scoped_lock lock(Open().mutex);
    return raced_;
  }

 private:
  struct Registry {
    std::mutex mutex;
    std::vector<Attempt*> attempts;
  };

  // Communicators belong to the process, so this does too.
  static Registry& Open() {
    static absl::NoDestructor<Registry> registry;
    return *registry;
  }

  int handle_ = 0;
  bool raced_ = false;
};

absl::Status CheckNoRace(engine::World& world, const Attempt& attempt) {
  std::vector<std::string> raced;
  BRAID_RETURN_IF_ERROR(world.Exchange(attempt.raced() ? "raced" : "", raced));
  const auto first = std::ranges::find(raced, "raced");
  if (first == raced.end() || raced.size() == 1) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "threads of rank ", first - raced.begin(),
      " raced to create sessions, which other processes may pair in another order: create them one "
      "after another, or give each thread its own communicator"));
}

class MpiWorld final : public engine::World, engine::Communicator {
 public:
  explicit MpiWorld(std::unique_ptr<Links> links)
      : links_(std::move(links)), sources_(share().ranks), envelopes_(share().ranks) {}

  absl::Status FindNeighbours() {
    utsname machine = {};
    uname(&machine);
    std::vector<std::string> names;
    BRAID_RETURN_IF_ERROR(Exchange(machine.nodename, names));
    local_share_.rank = std::count(names.begin(), names.begin() + share().rank, machine.nodename);
    local_share_.ranks = std::count(names.begin(), names.end(), machine.nodename);
    return absl::OkStatus();
  }

  Share share() const override { return links_->share(); }
  Share local_share() const override { return local_share_; }
  Communicator& communicator() override { return *this; }
  bool on_host() const override { return true; }

  absl::Status Launch(engine::Context& /*context*/, const Collective& collective,
                      const std::byte* in, std::byte* out, std::string_view /*label*/) override {
    return Run(collective, in, out);
  }

  void Abort(const absl::Status& why) override { links_->Fail(why).IgnoreError(); }

  absl::Status Exchange(std::string_view mine, std::vector<std::string>& all) override {
    const int ranks = share().ranks;
    Envelope envelope = {.size = std::ssize(mine)};
    mine.copy(envelope.text, sizeof envelope.text);
    gather_.counts.assign(ranks, sizeof envelope);
    gather_.count = ranks * sizeof envelope;
    BRAID_RETURN_IF_ERROR(Run(gather_, &envelope, envelopes_.data()));

    all.resize(ranks);
    gather_.count = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const int64_t size = envelopes_[rank].size;
      const int64_t enclosed = std::min<int64_t>(size, sizeof envelope.text);
      all[rank].reserve(sizeof envelope.text);
      all[rank].assign(envelopes_[rank].text, enclosed);
      gather_.counts[rank] = size - enclosed;
      gather_.count += size - enclosed;
    }
    if (gather_.count == 0) return absl::OkStatus();

    std::string rests(gather_.count, '\0');
    mine.remove_prefix(all[share().rank].size());
    BRAID_RETURN_IF_ERROR(Run(gather_, mine.data(), rests.data()));
    size_t begin = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      all[rank].append(rests, begin, gather_.counts[rank]);
      begin += gather_.counts[rank];
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Run(const Collective& collective, const void* in, void* out) {
    BRAID_RETURN_IF_ERROR(links_->failure());
    const absl::Status status =
        RunCollective(*links_, collective, static_cast<const std::byte*>(in),
                      static_cast<std::byte*>(out), sources_);
    return status.ok() ? status : links_->Fail(status);
  }

  const std::unique_ptr<Links> links_;
  Share local_share_;
  std::vector<const std::byte*> sources_;
  std::vector<Envelope> envelopes_;
  Collective gather_ = {.kind = Collective::kAllGather, .dtype = kUInt8};
};

}  // namespace

absl::StatusOr<std::unique_ptr<engine::World>> Join(const void* mpi_communicator,
                                                    engine::Timeout timeout) {
  if (mpi_communicator == nullptr) {
    BRAID_ASSIGN_OR_RETURN(const bool launched, StartedByMpiLauncher());
    if (!launched || (MpiIsInherited() && IsOnlyProcess())) return nullptr;
  }
  if (MpiIsInherited()) {
    return absl::FailedPreconditionError(
        "this process is a child of fork(), and the MPI rank is its parent: it can only create "
        "sessions that do not communicate, or run on its own with BRAID_INDEPENDENT=1");
  }
  BRAID_ASSIGN_OR_RETURN(const BraidMpi* mpi, LoadModule());
  const Attempt attempt(mpi_communicator);
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Links> links,
                         Links::Open(*mpi, mpi_communicator, timeout));
  if (mpi_communicator == nullptr) BRAID_RETURN_IF_ERROR(CheckWorldSize(links->share().ranks));
  auto world = std::make_unique<MpiWorld>(std::move(links));
  BRAID_RETURN_IF_ERROR(engine::Annotate("joining the ranks", world->FindNeighbours()));
  BRAID_RETURN_IF_ERROR(engine::Annotate("joining the ranks", CheckNoRace(*world, attempt)));
  return world;
}

}  // namespace braid::mpi
