#include "engine/distributed/collective_timer.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/distributed/rank_threads.h"
#include "engine/distributed/rank_topology.h"
#include "engine/session/devices.h"

namespace braid::engine {
namespace {

constexpr int kWarmUpRuns = 2;
constexpr int64_t kMaxBytes = int64_t{1} << 36;

// Each rank's larger buffer has `block * ranks` elements.
Collective Make(Collective::Kind kind, int64_t block, int ranks) {
  const bool counts_a_block = kind == Collective::kReduceScatter || kind == Collective::kAllToAll;
  Collective collective{kind, kFloat32, counts_a_block ? block : block * ranks};
  if (kind == Collective::kAllGather) collective.counts.assign(ranks, block);
  return collective;
}

// One rank of this process.
struct Member {
  absl::Status Allocate(int64_t bytes) {
    const MemoryUse use = communicator->on_host() ? MemoryUse::kShared : MemoryUse::kPersistent;
    BRAID_ASSIGN_OR_RETURN(context, device->CreateContext(Role::kCommunication));
    BRAID_ASSIGN_OR_RETURN(in, device->Allocate(bytes, use));
    BRAID_ASSIGN_OR_RETURN(out, device->Allocate(bytes, use));
    // Garbage could hold denormals, which are slow to add.
    const std::vector<float> ones(bytes / sizeof(float), 1);
    return device->Write(in.get(), std::as_bytes(std::span(ones)));
  }

  absl::StatusOr<double> MedianSeconds(const Collective& collective, int runs) const {
    const std::string_view name = kCollectiveNames[collective.kind];
    std::vector<double> seconds;
    for (int run = -kWarmUpRuns; run < runs; ++run) {
      const auto start = std::chrono::steady_clock::now();
      absl::Status status =
          Annotate(name, communicator->Launch(*context, collective, in.get(), out.get(), name));
      status.Update(communicator->Await());
      Context* const stream = context.get();
      if (!communicator->on_host()) status.Update(device->Synchronize({&stream, 1}));
      BRAID_RETURN_IF_ERROR(status);
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      if (run >= 0) seconds.push_back(taken.count());
    }
    std::ranges::nth_element(seconds, seconds.begin() + runs / 2);
    return seconds[runs / 2];
  }

  std::unique_ptr<Device> device;
  Communicator* communicator = nullptr;
  std::unique_ptr<Context> context;
  Memory in;
  Memory out;
};

}  // namespace

absl::StatusOr<std::vector<CollectiveTiming>> TimeCollectives(const SessionOptions& options,
                                                              std::span<const int64_t> sizes,
                                                              int runs,
                                                              std::span<const Backend> backends,
                                                              const Transports& transports) {
  const auto is_size = [](int64_t bytes) { return bytes > 0 && bytes <= kMaxBytes; };
  if (runs < 1 || sizes.empty() || !std::ranges::all_of(sizes, is_size)) {
    return Invalid("timing needs at least one run, and sizes from 1 to ", kMaxBytes, " bytes");
  }
  // It stands for the model, so that ranks which were asked for different work are told so.
  Graph request;
  request.nodes.push_back(
      {"", "", {}, {}, {{"sizes", std::vector(sizes.begin(), sizes.end())}, {"runs", runs}}});
  BRAID_ASSIGN_OR_RETURN(RankTopology topology,
                         RankTopology::Gather(request, true, options, backends, transports));
  const int ranks = topology.ranks();
  if (ranks < 2) {
    return Invalid(
        "collectives need at least two ranks: list several devices, such as "
        "cpu:0,cpu:1, or start several processes with mpiexec");
  }
  std::vector<Member> members(topology.local_ranks());
  const absl::Cleanup disconnect = [&] { topology.Disconnect(); };
  std::vector<Device*> devices(members.size());
  BRAID_ASSIGN_OR_RETURN(const std::unique_ptr<RankThreads> threads,
                         RankThreads::Create(members.size()));
  BRAID_RETURN_IF_ERROR(topology.Agree(FirstFailure(threads->Run([&](size_t i) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(members[i].device,
                           OpenDevice(backends, topology.local_places()[i], {.threads = 1}));
    devices[i] = members[i].device.get();
    return absl::OkStatus();
  }))));
  BRAID_ASSIGN_OR_RETURN(const auto ends, topology.Connect(devices, options, transports));
  const int64_t unit = ranks * int64_t{sizeof(float)};
  const auto block_of = [&](int64_t bytes) { return std::max<int64_t>(bytes / unit, 1); };
  BRAID_RETURN_IF_ERROR(topology.Agree(FirstFailure(threads->Run([&](size_t i) {
    members[i].communicator = ends[i];
    return members[i].Allocate(block_of(std::ranges::max(sizes)) * unit);
  }))));

  BRAID_RETURN_IF_ERROR(ends[0]->BeginRun([] { return absl::OkStatus(); }));
  const absl::Cleanup end_run = [&] { ends[0]->EndRun(); };
  std::vector<CollectiveTiming> timings;
  std::vector<double> medians(members.size());
  for (Collective::Kind kind :
       {Collective::kAllReduce, Collective::kAllGather, Collective::kReduceScatter,
        Collective::kBroadcast, Collective::kAllToAll}) {
    for (int64_t size : sizes) {
      Collective collective = Make(kind, block_of(size), ranks);
      // A root can be done before its data has arrived, so the first rank times the receiving.
      if (kind == Collective::kBroadcast) collective.peer = ranks - 1;
      BRAID_RETURN_IF_ERROR(FirstFailure(threads->Run([&](size_t i) -> absl::Status {
        BRAID_ASSIGN_OR_RETURN(medians[i], members[i].MedianSeconds(collective, runs));
        return absl::OkStatus();
      })));
      const double seconds = std::ranges::max(medians);
      const int64_t bytes = block_of(size) * unit;
      timings.push_back({std::string(kCollectiveNames[kind]), ranks, bytes, seconds,
                         static_cast<double>(bytes) / seconds,
                         BusBytes(collective, ranks) / seconds});
    }
  }
  return timings;
}

}  // namespace braid::engine
