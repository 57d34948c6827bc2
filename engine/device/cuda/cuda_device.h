#ifndef BRAID_ENGINE_DEVICE_CUDA_CUDA_DEVICE_H_
#define BRAID_ENGINE_DEVICE_CUDA_CUDA_DEVICE_H_

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <typeindex>
#include <vector>

#include "engine/core/collective.h"
#include "engine/device/cuda/accelerator.h"
#include "engine/device/cuda/cublas.h"
#include "engine/device/cuda/cublas_lt.h"
#include "engine/device/cuda/cudnn.h"
#include "engine/device/cuda/handles.h"
#include "engine/device/device.h"

namespace braid::cuda {

class CudaDevice;

// The context that a CUDA kernel is launched with. Its device is current during the launch.
class CudaContext final : public engine::Context {
 public:
  static CudaContext& Of(Context& context) { return static_cast<CudaContext&>(context); }

  // For CudaDevice::CreateContext.
  CudaContext(CudaDevice& device, Stream stream) : device_(device), stream_(std::move(stream)) {}
  ~CudaContext() override;

  cudaStream_t stream() const { return stream_.get(); }
  // Null unless this is a compute context. Each only for kernels that required it of the device.
  const Cublas* cublas() const { return cublas_.get(); }
  const CublasLt* cublas_lt() const { return cublas_lt_.get(); }
  Cudnn* cudnn() const { return cudnn_.get(); }

  absl::Status Launch(const engine::Kernel& kernel, const engine::LaunchArgs& args) override;
  absl::Status Record(engine::Event& event) override;
  absl::Status Wait(engine::Event& event) override;
  void* native_stream() const override { return stream(); }
  void BeginRange(const std::string& label) override;
  void EndRange() override;

 private:
  friend class CudaDevice;

  CudaDevice& device_;
  Stream stream_;
  // Each is set once, under the device's mutex.
  std::unique_ptr<Cublas> cublas_;
  std::unique_ptr<CublasLt> cublas_lt_;
  std::unique_ptr<Cudnn> cudnn_;
};

// out[i] = the reduction of parts[rank * count + i] over the ranks, in their order. 16-bit floats
// are summed in float32, a mean of integers cannot overflow, and a NaN wins min and max.
struct RankReduction {
  DType dtype = kFloat32;
  Reduction reduction = Reduction::kSum;
  int ranks = 1;
  int64_t count = 0;
  std::byte* parts = nullptr;
  std::byte* out = nullptr;
};

// Only enqueues. The context's device must be current.
using RankReducer = std::function<absl::Status(engine::Context&, const RankReduction&)>;

// The kernels of a CUDA device. Any thread may call them; `prepare` finds the device current.
struct CudaKernels {
  bool (*supports)(const CudaDevice& device, const engine::Graph& graph,
                   const engine::Node& node) = nullptr;
  engine::KernelOr (*prepare)(CudaDevice& device, engine::PrepareContext& context) = nullptr;
  absl::StatusOr<RankReducer> (*rank_reducer)(const CudaDevice& device) = nullptr;
};

// Where a device gets the vendor's libraries, when a kernel first needs each.
struct CudaLibraries {
  CublasLoader cublas;
  CublasLtLoader cublas_lt;
  CudnnFactory cudnn;  // Empty in a build without cuDNN.
};

// A description of each GPU, by index, or why there is none: kUnavailable if the machine has no GPU
// or no driver, and kFailedPrecondition if the driver cannot be used.
absl::StatusOr<std::vector<std::string>> ListCudaDevices();

// Every method leaves the calling thread's current device as it found it.
class CudaDevice final : public engine::Device {
 public:
  static absl::StatusOr<std::unique_ptr<CudaDevice>> Open(int index,
                                                          const engine::DeviceOptions& options,
                                                          CudaKernels kernels,
                                                          CudaLibraries libraries);

  const cudaDeviceProp& properties() const { return properties_; }
  const engine::DeviceOptions& options() const { return options_; }

  // The device's one `T`, such as a cache that kernels share. The first call makes it.
  template <class T>
  T& Shared() const {
    const std::scoped_lock lock(shared_mutex_);
    std::shared_ptr<void>& object = shared_[typeid(T)];
    if (object == nullptr) object = std::make_shared<T>();
    return *static_cast<T*>(object.get());
  }

  // Each loads a library and gives a handle to every compute context, present and future. A kernel
  // calls them while it is prepared, since making a handle allocates and a launch must not. After a
  // failure the next call tries again. A result is the device's own handle, for planning only.
  absl::Status RequireCublas();
  // Requires cuBLAS too, whose workspaces it uses.
  absl::StatusOr<const CublasLt*> RequireCublasLt();
  absl::StatusOr<Cudnn*> RequireCudnn();

  // A further handle, for a stream that is no context's. For after RequireCudnn.
  absl::StatusOr<std::unique_ptr<Cudnn>> CreateCudnn(cudaStream_t stream) const {
    return libraries_.cudnn(index_, stream);
  }

  // Loads the kernels with which a transport reduces what the ranks have sent.
  absl::StatusOr<RankReducer> PrepareRankReducer();

  // Whether those libraries can be loaded, which these may do.
  bool HasCublasLt() const;
  bool HasCudnn() const;

  engine::Place place() const override { return {engine::DeviceKind::kCuda, index_}; }
  engine::DeviceRates rates() const override;
  engine::DeviceTraits traits() const override;
  engine::Accelerator* accelerator() override { return &accelerator_; }
  bool Supports(const engine::Graph& graph, const engine::Node& node) const override {
    return kernels_.supports(*this, graph, node);
  }
  engine::KernelOr Prepare(engine::PrepareContext& context) override;
  absl::StatusOr<engine::Memory> Allocate(int64_t bytes, engine::MemoryUse use) override;
  absl::Status Write(std::byte* target, std::span<const std::byte> source) override;
  absl::StatusOr<std::unique_ptr<engine::Context>> CreateContext(engine::Role role) override {
    return NewContext(role, /*is_urgent=*/false);
  }
  absl::StatusOr<std::unique_ptr<engine::Context>> CreateUrgentContext(engine::Role role) override {
    return NewContext(role, /*is_urgent=*/true);
  }
  absl::StatusOr<std::unique_ptr<engine::Event>> CreateEvent(bool timed) override;
  absl::Status Synchronize(std::span<engine::Context* const> contexts) override;

 private:
  absl::StatusOr<std::unique_ptr<engine::Context>> NewContext(engine::Role role, bool is_urgent);

  friend class CudaContext;

  CudaDevice(int index, const engine::DeviceOptions& options, const cudaDeviceProp& properties,
             CudaKernels kernels, CudaLibraries libraries, Stream write_stream);

  // These need the mutex. They make the missing handles of the libraries that are in use.
  absl::Status LoadCudnn() const;
  absl::Status Equip(CudaContext& context);
  absl::Status EquipAll();
  void Forget(CudaContext& context);

  const int index_;
  const engine::DeviceOptions options_;
  CudaAccelerator accelerator_{index_};
  const cudaDeviceProp& properties_;
  const CudaKernels kernels_;
  const CudaLibraries libraries_;
  const Stream write_stream_;

  mutable std::mutex mutex_;
  std::optional<CublasApi> cublas_;
  std::unique_ptr<CublasLt> cublas_lt_;
  mutable std::unique_ptr<Cudnn> cudnn_;
  std::vector<CudaContext*> compute_contexts_;

  // Last, since these may hold plans of the handles above.
  mutable std::mutex shared_mutex_;
  mutable std::map<std::type_index, std::shared_ptr<void>> shared_;
};

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_CUDA_DEVICE_H_
