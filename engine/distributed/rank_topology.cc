#include "engine/distributed/rank_topology.h"

#include <algorithm>
#include <charconv>
#include <string>
#include <utility>

#include "absl/strings/str_split.h"
#include "engine/compile/warnings.h"
#include "engine/device/cpu/cpu_budget.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/distributed/fingerprint.h"
#include "engine/session/devices.h"
#include "engine/session/options.h"

namespace braid::engine {
namespace {

Timeout TimeoutOf(const SessionOptions& options) {
  return options.timeout.value_or(std::chrono::minutes(5));
}

bool IsGpu(Place place) { return place.kind != DeviceKind::kCpu; }

// Each process's text, unless one of them has failed.
absl::StatusOr<std::vector<std::string>> ExchangeResults(World& world,
                                                         const absl::StatusOr<std::string>& own) {
  std::vector<std::string> all;
  const std::string code(1, static_cast<char>(own.status().code()));
  BRAID_RETURN_IF_ERROR(
      Annotate("creating the session with the other ranks",
               world.Exchange(absl::StrCat(code, own.ok() ? *own : own.status().message()), all)));
  if (!own.ok()) return own.status();
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].empty()) return absl::InternalError(absl::StrCat("rank ", rank, " said nothing"));
    const auto theirs = static_cast<absl::StatusCode>(all[rank][0]);
    all[rank].erase(0, 1);
    if (theirs != absl::StatusCode::kOk) {
      return absl::Status(theirs, absl::StrCat("rank ", rank, " failed: ", all[rank]));
    }
  }
  return all;
}

// The processes on a machine take the listed devices in turn, or else its GPUs.
absl::StatusOr<Place> PlaceOfProcess(const SessionOptions& options,
                                     std::span<const Backend> backends, Share local) {
  BRAID_ASSIGN_OR_RETURN(std::vector<Place> places, NamedPlaces(options));
  if (std::ssize(places) > local.ranks) {
    return Invalid("\"", options.devices, "\" names ", places.size(),
                   " devices, but this machine has ", local.ranks,
                   " of the MPI processes, and each takes one: start a process for ",
                   "each device, or list fewer");
  }
  if (places.empty()) {
    BRAID_ASSIGN_OR_RETURN(places, DefaultGpus(options, backends));
  }
  return places.empty() ? Place() : places[local.rank % places.size()];
}

}  // namespace

absl::StatusOr<RankTopology> RankTopology::Gather(const Graph& model, bool communicates,
                                                  const SessionOptions& options,
                                                  std::span<const Backend> backends,
                                                  const Transports& transports,
                                                  const absl::Status& so_far) {
  const absl::Status in_range = CheckRanges(options);
  RankTopology topology;
  if (communicates || options.mpi_communicator != nullptr) {
    BRAID_ASSIGN_OR_RETURN(topology.world_,
                           transports.join(options.mpi_communicator,
                                           TimeoutOf(in_range.ok() ? options : SessionOptions())));
  }
  // A process that is alone has a rank for each listed device, as it has without a launcher.
  if (topology.world_ != nullptr && topology.world_->share().ranks == 1) topology.world_ = nullptr;
  if (topology.world_ == nullptr) {
    BRAID_RETURN_IF_ERROR(in_range);
    BRAID_RETURN_IF_ERROR(so_far);
    BRAID_ASSIGN_OR_RETURN(topology.places_, NamedPlaces(options));
    if (topology.ranks() > 1 && !communicates) {
      return Invalid("\"", options.devices,
                     "\" names several devices, but the graph has no collective and no pinned "
                     "node: choose how to split it, with SessionOptions::parallel or --parallel");
    }
    return topology;
  }
  const auto introduce = [&]() -> absl::StatusOr<std::string> {
    BRAID_RETURN_IF_ERROR(in_range);
    BRAID_RETURN_IF_ERROR(so_far);
    BRAID_ASSIGN_OR_RETURN(const Place place,
                           PlaceOfProcess(options, backends, topology.world_->local_share()));
    return absl::StrCat(FingerprintOfModel(model), " ", FingerprintOfOptions(options), " ",
                        place.ToString(), " ", topology.entropy_, " ",
                        CpuBudget::OfThisProcess().ToText());
  };
  BRAID_ASSIGN_OR_RETURN(const std::vector<std::string> all,
                         ExchangeResults(*topology.world_, introduce()));
  const std::vector<std::string_view> first = absl::StrSplit(all[0], ' ');
  std::vector<CpuBudget> budgets;
  for (size_t rank = 0; rank < all.size(); ++rank) {
    const std::vector<std::string_view> theirs = absl::StrSplit(all[rank], ' ');
    if (theirs.size() != 5 || theirs[0] != first[0] || theirs[1] != first[1]) {
      return absl::FailedPreconditionError(
          absl::StrCat("ranks 0 and ", rank, " have different ",
                       theirs[0] != first[0]
                           ? "models"
                           : "options: parallel, precision, outputs, keep, overrides or seed"));
    }
    BRAID_ASSIGN_OR_RETURN(topology.places_.emplace_back(), Place::Parse(theirs[2]));
    budgets.push_back(CpuBudget::FromText(theirs[4]));
  }
  topology.threads_of_process_ = budgets[topology.first_rank()].ThreadsAmong(budgets);
  std::from_chars(first[3].data(), first[3].data() + first[3].size(), topology.entropy_);
  return topology;
}

absl::Status RankTopology::JoinForOverlap(const SessionOptions& options,
                                          const Transports& transports) {
  if (world_ == nullptr) return absl::OkStatus();
  for (std::unique_ptr<World>* world : {&outcomes_, &collectives_}) {
    BRAID_ASSIGN_OR_RETURN(*world, transports.join(options.mpi_communicator, TimeoutOf(options)));
  }
  return absl::OkStatus();
}

void RankTopology::Abort(const absl::Status& why) const {
  for (World* world : {world_.get(), outcomes_.get(), collectives_.get()}) {
    if (world != nullptr) world->communicator().Abort(why);
  }
}

SessionOptions RankTopology::ForOneRank(SessionOptions options) const {
  if (options.threads > 0) return options;
  if (world_ != nullptr) {
    options.threads = threads_of_process_;
  } else if (const auto cpus = std::ranges::count(places_, DeviceKind::kCpu, &Place::kind);
             cpus > 1) {
    options.threads = std::max(UsableCores() / static_cast<int>(cpus), 1);
  }
  return options;
}

absl::Status RankTopology::Agree(const absl::Status& own) const {
  if (world_ == nullptr) return own;
  return ExchangeResults(*world_, own.ok() ? absl::StatusOr<std::string>("") : own).status();
}

absl::StatusOr<std::vector<Communicator*>> RankTopology::Connect(std::span<Device* const> devices,
                                                                 const SessionOptions& options,
                                                                 const Transports& transports) {
  absl::Status direct = absl::UnavailableError("some ranks are CPUs");
  if (std::ranges::all_of(places_, IsGpu)) {
    absl::StatusOr<Communicators> made = transports.gpu(devices, world(), TimeoutOf(options));
    direct = made.status();
    if (!direct.ok() && !absl::IsUnavailable(direct)) return direct;
    if (direct.ok()) communicators_ = *std::move(made);
  }
  if (!direct.ok()) {
    const bool has_gpu = std::ranges::any_of(local_places(), IsGpu);
    const bool refused = has_gpu && !options.fallback;
    BRAID_RETURN_IF_ERROR(Agree(
        refused ? Annotate("with no fallback, a GPU cannot communicate through the host", direct)
                : absl::OkStatus()));
    if (has_gpu) {
      WarningsOf(options)(
          absl::StrCat("GPUs communicate through host memory, without NCCL: ", direct.message()));
    }
    if (collectives_ != nullptr) return std::vector{&collectives_->communicator()};
    if (world_ != nullptr) return std::vector{&world_->communicator()};
    BRAID_ASSIGN_OR_RETURN(communicators_, transports.local(ranks(), TimeoutOf(options)));
  }
  std::vector<Communicator*> ends;
  ends.reserve(communicators_.size());
  for (const std::unique_ptr<Communicator>& each : communicators_) ends.push_back(each.get());
  return ends;
}

}  // namespace braid::engine
