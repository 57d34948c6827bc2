#include "comm/mpi/world.h"

#include <sys/utsname.h>

#include <algorithm>

#include "comm/mpi/collectives.h"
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
  if (mpi_communicator == nullptr && !StartedByLauncher()) return nullptr;
  BRAID_ASSIGN_OR_RETURN(const BraidMpi* mpi, LoadModule());
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Links> links,
                         Links::Open(*mpi, mpi_communicator, timeout));
  if (mpi_communicator == nullptr) BRAID_RETURN_IF_ERROR(CheckWorldSize(links->share().ranks));
  auto world = std::make_unique<MpiWorld>(std::move(links));
  BRAID_RETURN_IF_ERROR(engine::Annotate("joining the ranks", world->FindNeighbours()));
  return world;
}

}  // namespace braid::mpi
