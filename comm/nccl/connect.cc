#include "comm/nccl/connect.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "comm/nccl/agreement.h"
#include "comm/nccl/group.h"
#include "comm/nccl/nccl_transport.h"
#include "comm/nccl/pause.h"
#include "comm/nccl/release.h"
#include "engine/device/cuda/collective_gate.h"
#include "engine/device/cuda/cuda_device.h"

namespace braid::nccl {
namespace {

using engine::Device;
using engine::Timeout;
using engine::World;

// NCCL takes many seconds to survey a large machine, which is not a wait for another rank.
constexpr Timeout kLeastStartup = std::chrono::minutes(2);

// Before it, threads that finish a grouped, non-blocking start race inside NCCL.
constexpr int kOldestVersion = NCCL_VERSION(2, 27, 0);

// An index would not do: each process may see the GPUs under its own.
constexpr size_t kIdentityBytes = sizeof(cudaUUID_t::bytes);

// NCCL's version, and then each GPU's identity.
absl::StatusOr<std::string> Introduce(const absl::StatusOr<NcclApi>& api,
                                      std::span<Device* const> gpus, bool has_world) {
  BRAID_RETURN_IF_ERROR(api.status());
  if (gpus.empty() || (has_world && gpus.size() > 1)) {
    return engine::Invalid("NCCL needs one GPU for each rank, and this process has ", gpus.size());
  }
  int version = 0;
  BRAID_RETURN_IF_ERROR(api->Check(api->version(&version), "ncclGetVersion"));
  std::string text =
      absl::StrCat(version / 10000, ".", version / 100 % 100, ".", version % 100, " ");
  if (version < kOldestVersion) {
    return engine::Unsupported("NCCL ", text, "is too old: Braid needs 2.27 or later");
  }
  for (Device* gpu : gpus) {
    if (gpu->place().kind != engine::DeviceKind::kCuda) {
      return engine::Invalid("NCCL joins only GPUs, and not ", gpu->place().ToString());
    }
    text.append(static_cast<cuda::CudaDevice*>(gpu)->properties().uuid.bytes, kIdentityBytes);
  }
  return text;
}

absl::Status CheckIntroductions(const std::vector<std::string>& all) {
  const auto version_in = [](std::string_view text) { return text.substr(0, text.find(' ')); };
  std::vector<std::string_view> identities;
  for (const std::string_view text : all) {
    if (version_in(text) != version_in(all[0])) {
      return absl::UnavailableError(absl::StrCat("rank 0 has NCCL ", version_in(all[0]),
                                                 ", but rank ", identities.size(), " has ",
                                                 version_in(text)));
    }
    for (size_t at = text.find(' ') + 1; at < text.size(); at += kIdentityBytes) {
      const auto same = std::ranges::find(identities, text.substr(at, kIdentityBytes));
      if (same != identities.end()) {
        return absl::UnavailableError(absl::StrCat("ranks ", same - identities.begin(), " and ",
                                                   identities.size(),
                                                   " share a GPU, which NCCL does not allow"));
      }
      identities.push_back(text.substr(at, kIdentityBytes));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> MakeId(const NcclApi& api, int device) {
  const cuda::DeviceScope scope(device);
  BRAID_RETURN_IF_ERROR(scope.status());
  ncclUniqueId id = {};
  BRAID_RETURN_IF_ERROR(api.Check(api.unique_id(&id), "ncclGetUniqueId"));
  return std::string(id.internal, sizeof(id.internal));
}

absl::Status StartRank(const NcclApi& api, std::string_view id_bytes, engine::Share share,
                       Handle& handle) {
  const cuda::DeviceScope scope(handle.device);
  BRAID_RETURN_IF_ERROR(scope.status());
  ncclUniqueId id = {};
  id_bytes.copy(id.internal, sizeof(id.internal));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;  // Only then can it be aborted at any time.
  return api.Check(api.init(&handle.comm, share.ranks, id, share.rank, &config),
                   "ncclCommInitRankConfig");
}

absl::Status StartAll(const NcclApi& api, std::string_view id, engine::Share share,
                      std::vector<Handle>& handles) {
  const cuda::DeviceScope scope(handles[0].device);
  BRAID_RETURN_IF_ERROR(scope.status());
  BRAID_RETURN_IF_ERROR(api.Check(api.group_start(), "ncclGroupStart"));
  absl::Status status;
  for (Handle& handle : handles) {
    if (status.ok()) status = StartRank(api, id, share, handle);
    ++share.rank;
  }
  status.Update(api.Check(api.group_end(), "ncclGroupEnd"));
  return status;
}

constexpr std::string_view kReady = "ready";

absl::StatusOr<std::string> Progress(const NcclApi& api, const std::vector<Handle>& handles,
                                     bool overdue) {
  bool all = true;
  for (const Handle& handle : handles) {
    BRAID_ASSIGN_OR_RETURN(const bool ready, api.IsReady(handle.comm));
    all = all && ready;
  }
  if (all) return std::string(kReady);
  if (!overdue) return std::string();
  return absl::UnavailableError("NCCL timed out while starting; NCCL_DEBUG=INFO shows where");
}

absl::Status PrepareStagings(std::span<Device* const> gpus, int64_t bytes,
                             std::vector<Staging>& stagings) {
  for (size_t i = 0; i < gpus.size(); ++i) {
    BRAID_ASSIGN_OR_RETURN(stagings[i],
                           Staging::Create(*static_cast<cuda::CudaDevice*>(gpus[i]), bytes));
  }
  return absl::OkStatus();
}

// The processes poll in step, so that all learn at once of one that fails or dies.
absl::Status Initialize(const NcclApi& api, World* world, std::string_view id, engine::Share first,
                        Timeout startup, std::vector<Handle>& handles) {
  const absl::Status started = StartAll(api, id, first, handles);
  if (!started.ok()) return Agree(world, started).status();
  for (const Pause pause;; pause()) {
    BRAID_ASSIGN_OR_RETURN(const std::vector<std::string> states,
                           Agree(world, Progress(api, handles, pause.waited() > startup)));
    if (std::ranges::count(states, kReady) == std::ssize(states)) return absl::OkStatus();
  }
}

}  // namespace

absl::StatusOr<engine::Communicators> ConnectWith(const absl::StatusOr<NcclApi>& api,
                                                  std::span<Device* const> gpus, World* world,
                                                  Timeout timeout, Timeout startup,
                                                  int64_t staging_bytes) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<std::string> introductions,
                         Agree(world, Introduce(api, gpus, world != nullptr)));
  BRAID_RETURN_IF_ERROR(CheckIntroductions(introductions));

  const engine::Share first =
      world != nullptr ? world->share() : engine::Share{0, static_cast<int>(gpus.size())};
  std::vector<Handle> handles;
  std::vector<int> devices;
  for (const Device* gpu : gpus) {
    handles.push_back({gpu->place().index});
    devices.push_back(gpu->place().index);
  }
  const cuda::BlockingCallScope blocking;  // NCCL allocates as it starts.
  std::vector<Staging> stagings(gpus.size());
  const auto prepare = [&]() -> absl::StatusOr<std::string> {
    BRAID_RETURN_IF_ERROR(blocking.status());
    if (first.ranks > 1) BRAID_RETURN_IF_ERROR(PrepareStagings(gpus, staging_bytes, stagings));
    return first.rank == 0 ? MakeId(*api, devices[0]) : std::string();
  };
  BRAID_ASSIGN_OR_RETURN(const std::vector<std::string> ids, Agree(world, prepare()));
  if (absl::Status status = Initialize(*api, world, ids[0], first, startup, handles);
      !status.ok()) {
    AbandonAll(*api, handles);
    return status;
  }
  const auto seed = static_cast<uint32_t>(std::hash<std::string>()(ids[0]));
  return MakeGroup(*api, handles, std::move(stagings),
                   Turn(std::move(devices), world, timeout, seed), first, timeout);
}

absl::StatusOr<engine::Communicators> ConnectGpus(std::span<Device* const> gpus, World* world,
                                                  Timeout timeout) {
  return ConnectWith(InstalledNccl(), gpus, world, timeout, std::max(timeout, kLeastStartup));
}

}  // namespace braid::nccl
