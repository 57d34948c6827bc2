#include "comm/mpi/loader.h"

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "comm/mpi/launcher.h"

// Null unless the program itself links an MPI. All of them give it this signature.
extern "C" [[gnu::weak]] int MPI_Initialized(int* flag);

namespace braid::mpi {
namespace {

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// MPI belongs to the process, so these do too.
constinit std::atomic<bool> mpi_in_use = false;
constinit std::atomic<bool> mpi_is_the_parents = false;

[[gnu::constructor]] void WatchForks() {
  pthread_atfork(
      [] {
        int initialized = 0;
        if (MPI_Initialized != nullptr) MPI_Initialized(&initialized);
        if (initialized != 0) mpi_in_use = true;
      },
      nullptr, [] { mpi_is_the_parents = mpi_in_use.load(); });
}

struct Implementation {
  const char* name;
  const char* module;
  std::array<const char*, 2> libraries;  // The usual name, and that of a system that has another.
};

constexpr Implementation kMpich = {"MPICH", "libbraid_mpi.so", {"libmpi.so.12", "libmpich.so.12"}};
constexpr Implementation kOpenMpi = {"Open MPI", "libbraid_openmpi.so", {"libmpi.so.40"}};

// Some MPIs load plug-ins, which look for their symbols globally.
constexpr int kGlobally = RTLD_NOW | RTLD_GLOBAL;

// An MPI that the process has must serve, since its symbols would take the place of any other's.
std::vector<const Implementation*> Candidates() {
  if (dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world") != nullptr) return {&kOpenMpi};
  if (dlsym(RTLD_DEFAULT, "MPI_Initialized") != nullptr) return {&kMpich};
  // Python loads mpi4py's with local symbols.
  for (const Implementation* mpi : {&kOpenMpi, &kMpich}) {
    for (const char* library : mpi->libraries) {
      if (library != nullptr && dlopen(library, kGlobally | RTLD_NOLOAD) != nullptr) return {mpi};
    }
  }
  std::vector<const Implementation*> candidates;
  for (const Abi abi : LaunchersAbis())
    candidates.push_back(abi == Abi::kOpenMpi ? &kOpenMpi : &kMpich);
  return candidates;
}

absl::StatusOr<std::string> FindModule(const char* name) {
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
    std::string file = absl::StrCat(folder, "/", name);
    if (std::filesystem::exists(file, ignored)) return file;
  }
  return absl::UnavailableError(absl::StrCat("MPI needs ", name, ", which is not in ",
                                             absl::StrJoin(folders, " or "),
                                             ": put it there, or name it in BRAID_MPI_MODULE"));
}

absl::Status CannotLoadModule() {
  return absl::UnavailableError(absl::StrCat("cannot load the MPI module: ", dlerror()));
}

// The package's modules name no MPI library, so they load only after one has.
absl::StatusOr<void*> OpenModule(const Implementation& mpi) {
  BRAID_ASSIGN_OR_RETURN(const std::string file, FindModule(mpi.module));
  if (void* module = dlopen(file.c_str(), kGlobally)) return module;
  absl::Status alone = CannotLoadModule();
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) return alone;
  std::vector<std::string> reasons;
  for (const char* library : mpi.libraries) {
    if (library == nullptr) continue;
    if (dlopen(library, kGlobally) != nullptr) {
      if (void* module = dlopen(file.c_str(), kGlobally)) return module;
      return CannotLoadModule();
    }
    reasons.emplace_back(dlerror());
  }
  // A module that the user has named may be for some third MPI.
  const std::string named =
      Variable("BRAID_MPI_MODULE").empty() ? "" : absl::StrCat(alone.message(), "; ");
  return absl::UnavailableError(absl::StrCat(
      named, "the job needs ", mpi.name, ", whose library cannot be loaded (",
      absl::StrJoin(reasons, "; "), "): install it, or add its folder to LD_LIBRARY_PATH"));
}

absl::StatusOr<void*> OpenAnyModule() {
  std::vector<std::string> reasons;
  for (const Implementation* mpi : Candidates()) {
    const absl::StatusOr<void*> module = OpenModule(*mpi);
    if (module.ok()) return module;
    reasons.emplace_back(module.status().message());
  }
  return absl::UnavailableError(absl::StrJoin(reasons, ". Failing that, "));
}

}  // namespace

absl::StatusOr<const BraidMpi*> LoadModule() {
  BRAID_ASSIGN_OR_RETURN(void* library, OpenAnyModule());
  void* entry = dlsym(library, "BraidMpiModule");
  if (entry == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load the MPI module: ", dlerror()));
  }
  const BraidMpi* module = reinterpret_cast<decltype(&BraidMpiModule)>(entry)();
  if (module->version != kBraidMpiVersion) {
    Dl_info file = {.dli_fname = "the MPI module"};
    dladdr(entry, &file);
    return absl::UnavailableError(
        absl::StrCat(file.dli_fname, " belongs to another version of Braid"));
  }
  mpi_in_use = true;
  return module;
}

bool MpiIsInherited() { return mpi_is_the_parents; }

}  // namespace braid::mpi
