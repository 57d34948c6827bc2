#include "comm/mpi/loader.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"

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
  mpi_in_use = true;
  return module;
}

bool MpiIsInherited() { return mpi_is_the_parents; }

}  // namespace braid::mpi
