#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <system_error>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "tests/cuda/model/fused.h"

namespace braid::cuda::model {
namespace {

namespace fs = std::filesystem;

// What CUDA C++ has and g++ lacks. With these around it, the source is built unchanged.
constexpr std::string_view kBefore = R"(
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
static thread_local struct { unsigned x; } gridDim, blockDim, blockIdx, threadIdx;
static unsigned atomicCAS(unsigned* word, unsigned expected, unsigned desired) {
  return __sync_val_compare_and_swap(word, expected, desired);
}
)";

constexpr std::string_view kAfter = R"(
extern "C" void run_block(const braid::cuda::fusion::Args* args, unsigned block, unsigned blocks,
                          unsigned threads) {
  gridDim.x = blocks;
  blockDim.x = threads;
  blockIdx.x = block;
  for (threadIdx.x = threads; threadIdx.x-- > 0;) braid::cuda::fusion::braid_fused(*args);
}
)";

bool Succeeds(std::vector<std::string> command) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  pid_t child = 0;
  int status = 0;
  return posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

absl::StatusOr<BlockFunction> Build(std::string_view source) {
  std::string folder = fs::temp_directory_path() / "braid-fused-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return absl::InternalError("cannot make " + folder);
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  };
  const std::string input = folder + "/fused.cc";
  const std::string output = folder + "/fused.so";
  std::ofstream(input) << kBefore << source << kAfter;
  // A misaligned vector access traps, as it does on a GPU.
  if (!Succeeds({HostCompiler(), "-std=c++17", "-ffp-contract=off", "-fsanitize=alignment",
                 "-fsanitize-trap=alignment", "-fPIC", "-shared", "-Wl,-Bsymbolic", input, "-o",
                 output})) {
    return absl::InternalError(absl::StrCat(HostCompiler(), " cannot build a fused kernel"));
  }
  void* module = dlopen(output.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = module != nullptr ? dlsym(module, "run_block") : nullptr;
  if (function == nullptr) return absl::InternalError(dlerror());
  return reinterpret_cast<BlockFunction>(function);
}

}  // namespace

const char* HostCompiler() { return std::getenv("BRAID_MODEL_CXX"); }

absl::StatusOr<BlockFunction> BuildForHost(std::string_view source) {
  static absl::NoDestructor<std::map<std::string, BlockFunction, std::less<>>> built;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (const auto found = built->find(source); found != built->end()) return found->second;
  BRAID_ASSIGN_OR_RETURN(const BlockFunction function, Build(source));
  return built->emplace(source, function).first->second;
}

}  // namespace braid::cuda::model
