#include "comm/mpi/loader.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"

namespace braid::mpi {
namespace {

// Set by MPICH's, Intel's and Slurm's launchers, by Open MPI's and by MVAPICH's.
constexpr const char* kSizeVariables[] = {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE",
                                          "MV2_COMM_WORLD_SIZE"};
// By launchers that give no size.
constexpr const char* kRankVariables[] = {"PMIX_RANK", "PMI_RANK", "PMI_ID"};

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The variable that shows a launcher, or null.
const char* LauncherVariable() {
  for (const auto& names : {std::span(kSizeVariables), std::span(kRankVariables)}) {
    for (const char* name : names) {
      if (!Variable(name).empty()) return name;
    }
  }
  return nullptr;
}

absl::StatusOr<std::string> FindModule() {
  if (const std::string_view given = Variable("BRAID_MPI_MODULE"); !given.empty()) {
    return std::string(given);
  }
  std::error_code ignored;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  std::vector<std::string> folders = {program.parent_path(),
                                      program.parent_path().parent_path() / "lib",
                                      program.string() + ".runfiles/braid/comm/mpi"};
  // Beside the shared library, if this is in one.
  if (Dl_info self; dladdr(reinterpret_cast<void*>(&FindModule), &self) != 0) {
    const std::string own = std::filesystem::absolute(self.dli_fname, ignored).parent_path();
    if (std::string_view(self.dli_fname).ends_with(".so")) folders.insert(folders.begin(), own);
  }
  if (const std::string_view runfiles = Variable("RUNFILES_DIR"); !runfiles.empty()) {
    folders.push_back(absl::StrCat(runfiles, "/braid/comm/mpi"));
  }
  for (const std::string& folder : folders) {
    std::string file = folder + "/libbraid_mpi.so";
    if (std::filesystem::exists(file, ignored)) return file;
  }
  return absl::UnavailableError(absl::StrCat("MPI needs libbraid_mpi.so, which is not in ",
                                             absl::StrJoin(folders, " or "),
                                             ": put it there, or name it in BRAID_MPI_MODULE"));
}

}  // namespace

absl::StatusOr<const BraidMpi*> LoadModule() {
  BRAID_ASSIGN_OR_RETURN(const std::string file, FindModule());
  // Some MPIs load plug-ins, which look for their symbols globally.
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = library != nullptr ? dlsym(library, "BraidMpiModule") : nullptr;
  if (entry == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load the MPI module: ", dlerror()));
  }
  const BraidMpi* module = reinterpret_cast<decltype(&BraidMpiModule)>(entry)();
  if (module->version != kBraidMpiVersion) {
    return absl::UnavailableError(absl::StrCat(file, " belongs to another version of Braid"));
  }
  return module;
}

bool StartedByLauncher() { return LauncherVariable() != nullptr; }

absl::Status CheckWorldSize(int ranks) {
  const auto says_one = [](const char* name) { return Variable(name) == "1"; };
  if (ranks > 1 || std::ranges::any_of(kSizeVariables, says_one)) return absl::OkStatus();
  const char* name = LauncherVariable();
  return absl::FailedPreconditionError(absl::StrCat(
      "a launcher set ", name, "=", Variable(name),
      ", but MPI sees only this process: use the mpiexec of the MPI that libbraid_mpi.so links"));
}

}  // namespace braid::mpi
