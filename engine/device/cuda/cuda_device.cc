#include "engine/device/cuda/cuda_device.h"

#include <nvtx3/nvToolsExt.h>

#include <utility>

#include "absl/memory/memory.h"
#include "engine/device/cuda/collective_gate.h"
#include "engine/device/cuda/error.h"
#include "engine/device/cuda/properties.h"
#include "engine/device/cuda/rates.h"

namespace braid::cuda {

CudaContext::~CudaContext() { device_.Forget(*this); }

absl::Status CudaContext::Launch(const engine::Kernel& kernel, const engine::LaunchArgs& args) {
  const DeviceScope scope(device_.index_);
  BRAID_RETURN_IF_ERROR(scope.status());
  return kernel.Launch(*this, args);
}

void CudaContext::BeginRange(const std::string& label) { nvtxRangePushA(label.c_str()); }
void CudaContext::EndRange() { nvtxRangePop(); }

absl::Status CudaContext::Record(engine::Event& event) {
  const DeviceScope scope(device_.index_);
  BRAID_RETURN_IF_ERROR(scope.status());
  return Check(cudaEventRecord(CudaEvent::Of(event), stream()), "cudaEventRecord");
}

absl::Status CudaContext::Wait(engine::Event& event) {
  const DeviceScope scope(device_.index_);
  BRAID_RETURN_IF_ERROR(scope.status());
  return Check(cudaStreamWaitEvent(stream(), CudaEvent::Of(event), cudaEventWaitDefault),
               "cudaStreamWaitEvent");
}

absl::StatusOr<std::vector<std::string>> ListCudaDevices() {
  if (const absl::Status& status = AllProperties().status(); !status.ok()) {
    int count = 0;
    if (MeansNoGpu(cudaGetDeviceCount(&count))) return status;
    return absl::FailedPreconditionError(status.message());
  }
  std::vector<std::string> descriptions;
  for (const cudaDeviceProp& properties : *AllProperties()) {
    descriptions.push_back(Describe(properties));
  }
  return descriptions;
}

absl::StatusOr<std::unique_ptr<CudaDevice>> CudaDevice::Open(int index,
                                                             const engine::DeviceOptions& options,
                                                             CudaKernels kernels,
                                                             CudaLibraries libraries) {
  BRAID_RETURN_IF_ERROR(AllProperties().status());
  const std::vector<cudaDeviceProp>& all = *AllProperties();
  if (index < 0 || index >= std::ssize(all)) {
    return absl::UnavailableError(
        absl::StrCat("there is no cuda:", index, ": the last GPU is cuda:", all.size() - 1));
  }
  const cudaDeviceProp& properties = all[index];
  if (properties.unifiedAddressing == 0 || properties.canMapHostMemory == 0) {
    return absl::UnavailableError(absl::StrCat(
        "cuda:", index, " cannot address pinned host memory, where kernels report bad data"));
  }
  BRAID_ASSIGN_OR_RETURN(Stream write_stream, CreateStream(index, engine::Role::kCopy));
  return absl::WrapUnique(new CudaDevice(index, options, properties, kernels, std::move(libraries),
                                         std::move(write_stream)));
}

CudaDevice::CudaDevice(int index, const engine::DeviceOptions& options,
                       const cudaDeviceProp& properties, CudaKernels kernels,
                       CudaLibraries libraries, Stream write_stream)
    : index_(index),
      options_(options),
      properties_(properties),
      kernels_(kernels),
      libraries_(std::move(libraries)),
      write_stream_(std::move(write_stream)) {}

engine::DeviceRates CudaDevice::rates() const { return RatesOf(properties_, options_.allow_tf32); }

engine::DeviceTraits CudaDevice::traits() const {
  return {.shares_host_memory = false,
          .needs_narrowed_operands = true,
          .merged_weight_bytes = int64_t{32} << 20};
}

absl::Status CudaDevice::RequireCublas() {
  const std::scoped_lock lock(mutex_);
  if (!cublas_.has_value()) {
    BRAID_ASSIGN_OR_RETURN(cublas_, libraries_.cublas());
  }
  return EquipAll();
}

absl::StatusOr<const CublasLt*> CudaDevice::RequireCublasLt() {
  BRAID_RETURN_IF_ERROR(RequireCublas());
  const std::scoped_lock lock(mutex_);
  if (cublas_lt_ == nullptr) {
    BRAID_ASSIGN_OR_RETURN(const CublasLtApi api, libraries_.cublas_lt());
    BRAID_ASSIGN_OR_RETURN(cublas_lt_, CublasLt::Create(api, index_));
  }
  BRAID_RETURN_IF_ERROR(EquipAll());
  return cublas_lt_.get();
}

absl::StatusOr<Cudnn*> CudaDevice::RequireCudnn() {
  const std::scoped_lock lock(mutex_);
  BRAID_RETURN_IF_ERROR(LoadCudnn());
  BRAID_RETURN_IF_ERROR(EquipAll());
  return cudnn_.get();
}

bool CudaDevice::HasCublasLt() const {
  const std::scoped_lock lock(mutex_);
  return cublas_lt_ != nullptr || (libraries_.cublas().ok() && libraries_.cublas_lt().ok());
}

bool CudaDevice::HasCudnn() const {
  const std::scoped_lock lock(mutex_);
  // Any other failure comes again when a kernel is prepared, and is reported then.
  return !absl::IsUnimplemented(LoadCudnn());
}

absl::Status CudaDevice::LoadCudnn() const {
  if (libraries_.cudnn == nullptr) {
    return engine::Unsupported("this build has no cuDNN: its toolkit lacked the headers");
  }
  if (cudnn_ == nullptr) {
    BRAID_ASSIGN_OR_RETURN(cudnn_, libraries_.cudnn(index_, write_stream_.get()));
  }
  return absl::OkStatus();
}

absl::Status CudaDevice::Equip(CudaContext& context) {
  if (cublas_.has_value() && context.cublas_ == nullptr) {
    BRAID_ASSIGN_OR_RETURN(context.cublas_,
                           Cublas::Create(*cublas_, index_, properties_, context.stream()));
  }
  if (cublas_lt_ != nullptr && context.cublas_lt_ == nullptr) {
    BRAID_ASSIGN_OR_RETURN(context.cublas_lt_, CublasLt::Create(cublas_lt_->api(), index_));
  }
  if (cudnn_ != nullptr && context.cudnn_ == nullptr) {
    BRAID_ASSIGN_OR_RETURN(context.cudnn_, libraries_.cudnn(index_, context.stream()));
  }
  return absl::OkStatus();
}

absl::Status CudaDevice::EquipAll() {
  for (CudaContext* context : compute_contexts_) BRAID_RETURN_IF_ERROR(Equip(*context));
  return absl::OkStatus();
}

void CudaDevice::Forget(CudaContext& context) {
  const std::scoped_lock lock(mutex_);
  std::erase(compute_contexts_, &context);
}

engine::KernelOr CudaDevice::Prepare(engine::PrepareContext& context) {
  const DeviceScope scope(index_);
  BRAID_RETURN_IF_ERROR(scope.status());
  const BlockingCallScope blocking;
  BRAID_RETURN_IF_ERROR(blocking.status());
  return kernels_.prepare(*this, context);
}

absl::StatusOr<RankReducer> CudaDevice::PrepareRankReducer() {
  const DeviceScope scope(index_);
  BRAID_RETURN_IF_ERROR(scope.status());
  return kernels_.rank_reducer(*this);
}

absl::StatusOr<engine::Memory> CudaDevice::Allocate(int64_t bytes, engine::MemoryUse use) {
  return use == engine::MemoryUse::kShared ? AllocateMapped(index_, bytes)
                                           : AllocateOnDevice(index_, bytes);
}

absl::Status CudaDevice::Write(std::byte* target, std::span<const std::byte> source) {
  if (source.empty()) return absl::OkStatus();
  const DeviceScope scope(index_);
  BRAID_RETURN_IF_ERROR(scope.status());
  // cudaMemcpy may return once the bytes are staged, and a non-blocking stream could overtake them.
  BRAID_RETURN_IF_ERROR(Check(
      cudaMemcpyAsync(target, source.data(), source.size(), cudaMemcpyDefault, write_stream_.get()),
      "cudaMemcpyAsync"));
  return Check(cudaStreamSynchronize(write_stream_.get()), "cudaStreamSynchronize");
}

absl::StatusOr<std::unique_ptr<engine::Context>> CudaDevice::NewContext(engine::Role role,
                                                                        bool is_urgent) {
  BRAID_ASSIGN_OR_RETURN(Stream stream, CreateStream(index_, role, is_urgent));
  auto context = std::make_unique<CudaContext>(*this, std::move(stream));
  if (role == engine::Role::kCompute) {
    const std::scoped_lock lock(mutex_);
    BRAID_RETURN_IF_ERROR(Equip(*context));
    compute_contexts_.push_back(context.get());
  }
  return context;
}

absl::StatusOr<std::unique_ptr<engine::Event>> CudaDevice::CreateEvent(bool timed) {
  return CudaEvent::Create(index_, timed);
}

absl::Status CudaDevice::Synchronize(std::span<engine::Context* const> contexts) {
  const DeviceScope scope(index_);
  // No early return: the caller is about to reuse memory that any of the streams may be writing.
  absl::Status first = scope.status();
  for (engine::Context* context : contexts) {
    first.Update(
        Check(cudaStreamSynchronize(CudaContext::Of(*context).stream()), "cudaStreamSynchronize"));
  }
  return first;
}

}  // namespace braid::cuda
