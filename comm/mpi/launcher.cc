#include "comm/mpi/launcher.h"

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"

namespace braid::mpi {
namespace {

constexpr const char* kToRunAlone = "To run each process on its own, set BRAID_INDEPENDENT=1";

// A variable that has a value.
struct Setting {
  int64_t Number() const {
    int64_t number = 0;
    return absl::SimpleAtoi(value, &number) ? number : -1;
  }
  std::string ToString() const { return absl::StrCat(name, "=", value); }

  std::string_view name;
  std::string_view value;
};

std::optional<Setting> FirstSet(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return Setting{name, value};
  }
  return std::nullopt;
}

// Set by Open MPI's launcher, which may run in a step of Slurm's; by MPICH's, Intel's and Slurm's;
// and by MVAPICH's.
std::optional<Setting> MpiSize() {
  return FirstSet({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"});
}

// Some launchers give no size.
std::optional<Setting> AnyMpiSetting() {
  const std::optional<Setting> size = MpiSize();
  return size ? size : FirstSet({"PMIX_RANK", "PMI_RANK", "PMI_ID"});
}

// Set by torchrun, and by the launchers that imitate it. Any of them may run inside an MPI job.
std::optional<Setting> TorchSize() {
  return FirstSet({"RANK", "LOCAL_RANK"}) ? FirstSet({"WORLD_SIZE"}) : FirstSet({"HOROVOD_SIZE"});
}

// The tasks that a scheduler started side by side. A batch script or an interactive shell also gets
// the size of its allocation, but runs alone.
std::optional<Setting> SchedulerSize() {
  // Slurm numbers those two steps from the top.
  constexpr int64_t kFirstSpecialStep = 0xfffffff0;
  const std::optional<Setting> step = FirstSet({"SLURM_STEP_ID", "SLURM_STEPID"});
  const std::optional<Setting> task = FirstSet({"SLURM_PROCID"});
  const bool in_step = step ? step->Number() >= 0 && step->Number() < kFirstSpecialStep
                            : FirstSet({"SLURM_STEP_NUM_TASKS"}).has_value();
  if ((task && task->Number() > 0) || (in_step && !FirstSet({"SLURM_PTY_PORT"}))) {
    return FirstSet({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"});
  }
  return FirstSet({"FLUX_TASK_RANK"}) ? FirstSet({"FLUX_JOB_SIZE"})
                                      : FirstSet({"JSM_NAMESPACE_SIZE"});
}

absl::Status CannotConnect(const Setting& size) {
  return absl::FailedPreconditionError(absl::StrCat(
      "a launcher started several processes (", size.ToString(),
      "), but not as MPI ranks, so each would work alone: start them with mpiexec, or with srun "
      "--mpi=pmi2. ",
      kToRunAlone));
}

}  // namespace

bool IsOnlyProcess() {
  const std::optional<Setting> size = MpiSize() ? MpiSize() : SchedulerSize();
  return size && size->Number() == 1;
}

absl::StatusOr<bool> StartedByMpiLauncher() {
  if (const auto alone = FirstSet({"BRAID_INDEPENDENT"}); alone && alone->value != "0") {
    if (alone->value == "1") return false;
    return engine::Invalid("BRAID_INDEPENDENT is \"", alone->value, "\", but must be 0 or 1");
  }
  const bool by_mpi = AnyMpiSetting().has_value();
  // mpiexec may have used the scheduler to start its own helpers, whose count means nothing.
  const std::optional<Setting> size = MpiSize() ? MpiSize() : SchedulerSize();
  if (size && size->Number() > 1 && !by_mpi) return CannotConnect(*size);
  if (const auto torch = TorchSize(); torch && torch->Number() > 1) {
    if (!by_mpi || (size && torch->Number() > size->Number())) return CannotConnect(*torch);
  }
  // A single process needs no MPI, which the machine may lack.
  return by_mpi && (!IsOnlyProcess() || size->name == "PMI_SIZE");
}

std::vector<Abi> LaunchersAbis() {
  const std::optional<Setting> setting = AnyMpiSetting();
  if (setting && setting->name == "OMPI_COMM_WORLD_SIZE") return {Abi::kOpenMpi};
  // Open MPI always speaks PMIx, and MPICH only if it was built to.
  if (setting && setting->name == "PMIX_RANK") return {Abi::kOpenMpi, Abi::kMpich};
  return {Abi::kMpich};
}

absl::Status CheckWorldSize(int ranks) {
  const std::optional<Setting> setting = AnyMpiSetting();
  if (ranks > 1 || IsOnlyProcess() || !setting) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "a launcher set ", setting->ToString(),
      ", but MPI sees only this process: use the mpiexec of the MPI that it has loaded. ",
      kToRunAlone));
}

}  // namespace braid::mpi
