#include "comm/mpi/module.h"

#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "comm/mpi/lifetime.h"

struct BraidMpiGroup {
  MPI_Comm comm = MPI_COMM_NULL;
  std::vector<MPI_Request> requests;
  // Beside `requests`, and in bytes so that threads may write to neighbours.
  std::vector<char> receives;
  std::vector<int> indices;
};

namespace braid::mpi {
namespace {

// For a cancellation, or a last message, to go through.
constexpr Seconds kLinger(0.1);

thread_local char last_error[MPI_MAX_ERROR_STRING + 256];

BraidMpiResult Fail(BraidMpiResult result, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return result;
}

BraidMpiResult Check(const char* call, int code) {
  if (code == MPI_SUCCESS) return kBraidMpiOk;
  NoteFailure();
  if (code == MPI_ERR_PENDING) return Fail(kBraidMpiTimedOut, call);
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(code, text, &length);
  std::replace(text, text + length, '\n', ' ');
  std::snprintf(last_error, sizeof last_error, "%s failed: %s", call, text);
  return kBraidMpiFailed;
}

bool Finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

// The families of MPI whose handles differ, so that none can read another's.
constexpr std::string_view kOpenMpi = "Open MPI";
constexpr std::string_view kStandardAbi = "the MPI standard ABI";
constexpr std::string_view kMpich = "MPICH";
#if defined(MPI_ABI_VERSION)
constexpr std::string_view kOwnFamily = kStandardAbi;
#elif defined(OPEN_MPI)
constexpr std::string_view kOwnFamily = kOpenMpi;
#else
constexpr std::string_view kOwnFamily = kMpich;
#endif

// This call takes no handle, and may come before MPI_Init.
std::string LibraryVersion() {
  // MPICH's limit, which is the largest.
  std::string text(std::max(MPI_MAX_LIBRARY_VERSION_STRING, 8192), '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return text.substr(0, text.find('\0'));
}

std::string_view FamilyOf(std::string_view version) {
  Dl_info library = {};
  if (dladdr(dlsym(RTLD_DEFAULT, "MPI_Get_library_version"), &library) != 0 &&
      std::string_view(library.dli_fname).find("libmpi_abi") != std::string_view::npos) {
    return kStandardAbi;
  }
  return version.find(kOpenMpi) != std::string_view::npos ? kOpenMpi : kMpich;
}

// The MPI that a program links takes the place of the one that this module does.
BraidMpiResult CheckLibrary() {
  const std::string_view family = FamilyOf(LibraryVersion());
  if (family == kOwnFamily) return kBraidMpiOk;
  const std::string message =
      "the program uses " + std::string(family) + ", but Braid's MPI module was built for " +
      std::string(kOwnFamily) +
      ": build it with the program's mpicxx, and name it in BRAID_MPI_MODULE";
  return Fail(kBraidMpiUnusable, message.c_str());
}

bool HasVariable(std::string_view start) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(start)) return true;
  }
  return false;
}

// An MPI that cannot speak PMIx to a launcher that expects it would end the process.
BraidMpiResult CheckLauncher() {
  const bool has_pmi =
      kOwnFamily != kOpenMpi && (HasVariable("PMI_FD=") || HasVariable("PMI_PORT="));
  const bool needs_pmix =
      has_pmi ? HasVariable("PMIX_NAMESPACE=") && !HasVariable("MPIR_CVAR_PMI_VERSION=")
              : HasVariable("PMIX_NAMESPACE=") || HasVariable("PMIX_RANK=");
  int initialized = 0;
  MPI_Initialized(&initialized);
  if (!needs_pmix || initialized != 0) return kBraidMpiOk;
  const auto refuse = [](const std::string& why) {
    return Fail(kBraidMpiUnusable, ("a PMIx launcher started this process, but " + why +
                                    ". To run each process on its own, set BRAID_INDEPENDENT=1")
                                       .c_str());
  };
  const std::string version = LibraryVersion();
  if (version.find("MPICH configure") != std::string::npos &&
      version.find("pmix") == std::string::npos) {
    return refuse("it has loaded an MPICH without PMIx: use MPICH's mpiexec or srun --mpi=pmi2");
  }
  if (kOwnFamily == kOpenMpi && !HasVariable("PMIX_SERVER_URI")) {
    return refuse(
        "no PMIX_SERVER_URI variable has reached it: pass on the launcher's whole environment");
  }
  return kBraidMpiOk;
}

BraidMpiResult CheckUsable(MPI_Comm comm) {
  int answer = 0;
  MPI_Initialized(&answer);
  if (answer == 0)
    return Fail(kBraidMpiUnusable, "a communicator was given before MPI_Init_thread");
  if (Finalized()) return Fail(kBraidMpiUnusable, "MPI has been finalized");
  MPI_Query_thread(&answer);
  if (answer != MPI_THREAD_MULTIPLE) {
    return Fail(kBraidMpiUnusable,
                "Braid calls MPI from its own threads: initialize it with MPI_Init_thread and "
                "MPI_THREAD_MULTIPLE");
  }
  if (comm == MPI_COMM_NULL) return Fail(kBraidMpiUnusable, "the communicator is MPI_COMM_NULL");
  MPI_Comm_test_inter(comm, &answer);
  if (answer != 0) return Fail(kBraidMpiUnusable, "ranks cannot span an intercommunicator");
  return kBraidMpiOk;
}

int StartDuplicate(MPI_Comm comm, MPI_Comm* duplicate, MPI_Request* request) {
  // Threads may not start collectives on one communicator at once.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return MPI_Comm_idup(comm, duplicate, request);
}

BraidMpiResult Open(const void* communicator, double timeout_seconds, int requests_per_rank,
                    BraidMpiGroup** group, int* rank, int* ranks) {
  const Seconds timeout(timeout_seconds);
  BraidMpiResult result = CheckLibrary();
  if (result == kBraidMpiOk && communicator == nullptr) result = CheckLauncher();
  if (result != kBraidMpiOk) return result;
  const MPI_Comm parent =
      communicator != nullptr ? *static_cast<const MPI_Comm*>(communicator) : MPI_COMM_WORLD;
  if (communicator == nullptr) result = Check("MPI_Init_thread", EnsureInitialized(timeout));
  if (result == kBraidMpiOk) result = CheckUsable(parent);
  if (result != kBraidMpiOk) return result;

  // A duplication cannot be cancelled, so after a timeout MPI keeps this.
  auto* made = new BraidMpiGroup;
  MPI_Request request = MPI_REQUEST_NULL;
  int code = StartDuplicate(parent, &made->comm, &request);
  if (code == MPI_SUCCESS) code = Await(request, timeout);
  if (code != MPI_SUCCESS) return Check("MPI_Comm_idup", code);
  MPI_Comm_set_errhandler(made->comm, MPI_ERRORS_RETURN);
  MPI_Comm_rank(made->comm, rank);
  MPI_Comm_size(made->comm, ranks);
  made->requests.assign(requests_per_rank * *ranks, MPI_REQUEST_NULL);
  made->receives.resize(made->requests.size());
  made->indices.resize(made->requests.size());
  *group = made;
  return kBraidMpiOk;
}

bool Close(BraidMpiGroup* closing, bool failed) {
  const std::unique_ptr<BraidMpiGroup> group(closing);
  if (Finalized()) return true;
  if (failed) NoteFailure();
  const auto end = std::chrono::steady_clock::now() + kLinger;
  bool released = true;
  for (size_t i = 0; i < group->requests.size(); ++i) {
    MPI_Request& request = group->requests[i];
    if (request != MPI_REQUEST_NULL && group->receives[i] != 0) MPI_Cancel(&request);
  }
  for (MPI_Request& request : group->requests) {
    if (request == MPI_REQUEST_NULL) continue;
    Await(request, end - std::chrono::steady_clock::now());
    released = released && request == MPI_REQUEST_NULL;
  }
  // A later communicator could take this one's place, and with it the stray messages.
  if (released && !failed) MPI_Comm_free(&group->comm);
  return released;
}

BraidMpiResult Send(BraidMpiGroup* group, int request, const void* data, int bytes, int peer,
                    int tag) {
  if (Finalized()) return Fail(kBraidMpiUnusable, "MPI has been finalized");
  group->receives[request] = 0;
  return Check("MPI_Isend",
               MPI_Isend(data, bytes, MPI_BYTE, peer, tag, group->comm, &group->requests[request]));
}

BraidMpiResult Receive(BraidMpiGroup* group, int request, void* data, int bytes, int peer,
                       int tag) {
  if (Finalized()) return Fail(kBraidMpiUnusable, "MPI has been finalized");
  group->receives[request] = 1;
  return Check("MPI_Irecv",
               MPI_Irecv(data, bytes, MPI_BYTE, peer, tag, group->comm, &group->requests[request]));
}

BraidMpiResult Poll(BraidMpiGroup* group, int first, int count, int* ended) {
  if (Finalized()) return Fail(kBraidMpiUnusable, "MPI has been finalized");
  const int code = MPI_Testsome(count, &group->requests[first], ended, &group->indices[first],
                                MPI_STATUSES_IGNORE);
  if (*ended == MPI_UNDEFINED) *ended = 0;
  return Check("MPI_Testsome", code);
}

constexpr BraidMpi kModule = {
    .version = kBraidMpiVersion,
    .error = []() -> const char* { return last_error; },
    .open = Open,
    .close = Close,
    .send = Send,
    .receive = Receive,
    .poll = Poll,
    .pending = [](const BraidMpiGroup* group,
                  int request) { return group->requests[request] != MPI_REQUEST_NULL; },
};

}  // namespace
}  // namespace braid::mpi

const BraidMpi* BraidMpiModule() { return &braid::mpi::kModule; }
