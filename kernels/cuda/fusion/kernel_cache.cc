#include "kernels/cuda/fusion/kernel_cache.h"

#include <utility>

#include "engine/device/cuda/collective_gate.h"
#include "engine/device/cuda/error.h"
#include "engine/device/cuda/handles.h"
#include "kernels/cuda/fusion/source.h"

namespace braid::cuda::fusion {

void KernelCache::Unload::operator()(cudaLibrary_t library) const {
  ReleaseBetweenTurns([index = device, library] {
    const DeviceScope scope(index);
    Discard(cudaLibraryUnload(library));
  });
}

absl::Status KernelCache::Open(const cudaDeviceProp& properties) {
  const std::scoped_lock lock(mutex_);
  if (!compiler_) compiler_.emplace(OpenCompiler(10 * properties.major + properties.minor));
  return compiler_->status();
}

absl::StatusOr<cudaKernel_t> KernelCache::Get(const std::string& text) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = kernels_.find(text); found != kernels_.end()) return found->second.kernel;
  BRAID_ASSIGN_OR_RETURN(Loaded loaded, LoadSource(absl::StrCat(Prelude(), text)));
  return kernels_.emplace(text, std::move(loaded)).first->second.kernel;
}

absl::StatusOr<KernelCache::Loaded> KernelCache::LoadSource(const std::string& source) const {
  const Compiler& compiler = compiler_->value();
  const std::string key = absl::StrCat(compiler.identity, "\n", source);
  if (const std::optional<std::string> kept = disk_.Find(key)) {
    if (absl::StatusOr<Loaded> loaded = LoadCubin(*kept); loaded.ok()) return loaded;
  }
  const absl::StatusOr<std::string> cubin = compiler.compile(source);
  if (!cubin.ok()) {
    return engine::Annotate("cannot compile a fused kernel (--no-fuse runs without any)",
                            cubin.status());
  }
  BRAID_ASSIGN_OR_RETURN(Loaded loaded, LoadCubin(*cubin));
  disk_.Store(key, *cubin);
  return loaded;
}

absl::StatusOr<KernelCache::Loaded> KernelCache::LoadCubin(const std::string& cubin) {
  int device = 0;
  BRAID_RETURN_IF_ERROR(Check(cudaGetDevice(&device), "cudaGetDevice"));
  cudaLibrary_t library = nullptr;
  // Without cudaLibraryBinaryIsPreserved, the driver keeps a copy of the code.
  BRAID_RETURN_IF_ERROR(
      Check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
            "cudaLibraryLoadData"));
  Loaded loaded{.library = {library, Unload{device}}};
  BRAID_RETURN_IF_ERROR(
      Check(cudaLibraryGetKernel(&loaded.kernel, library, kEntryName), "cudaLibraryGetKernel"));
  // Loading is lazy. This puts the code on the GPU now, so that no launch or capture has to.
  cudaFuncAttributes attributes;
  BRAID_RETURN_IF_ERROR(
      Check(cudaFuncGetAttributes(&attributes, loaded.kernel), "cudaFuncGetAttributes"));
  return loaded;
}

}  // namespace braid::cuda::fusion
