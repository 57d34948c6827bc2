#include "engine/device/cuda/accelerator.h"

#include <cuda_runtime_api.h>

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/cuda/error.h"
#include "engine/device/cuda/handles.h"

namespace braid::cuda {
namespace {

class GraphRecording final : public engine::Recording {
 public:
  explicit GraphRecording(int device) : device_(device) {}
  GraphRecording(const GraphRecording&) = delete;
  GraphRecording& operator=(const GraphRecording&) = delete;

  ~GraphRecording() override {
    if (executable_ == nullptr) return;
    const DeviceScope scope(device_);
    Check(cudaGraphExecDestroy(executable_), "cudaGraphExecDestroy").IgnoreError();
  }

  absl::Status Instantiate(cudaGraph_t graph) {
    cudaGraphExec_t made = nullptr;
    BRAID_RETURN_IF_ERROR(Check(cudaGraphInstantiate(&made, graph, 0), "cudaGraphInstantiate"));
    executable_ = made;
    return absl::OkStatus();
  }

  absl::Status Replay(engine::Context& context) const override {
    const DeviceScope scope(device_);
    BRAID_RETURN_IF_ERROR(scope.status());
    return Check(cudaGraphLaunch(executable_, CudaContext::Of(context).stream()),
                 "cudaGraphLaunch");
  }

 private:
  const int device_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace

engine::PointerKind CudaAccelerator::Classify(const void* pointer) const {
  using engine::PointerKind;
  const DeviceScope scope(device_);
  cudaPointerAttributes attributes = {};
  // After a failure the pointer is staged like any other, and the copy reports what is wrong.
  if (!Check(cudaPointerGetAttributes(&attributes, pointer), "cudaPointerGetAttributes").ok()) {
    return PointerKind::kPageable;
  }
  switch (attributes.type) {
    case cudaMemoryTypeHost:
      return PointerKind::kPinned;
    case cudaMemoryTypeManaged:
      return PointerKind::kOnThisDevice;
    case cudaMemoryTypeDevice:
      return attributes.device == device_ ? PointerKind::kOnThisDevice
                                          : PointerKind::kOnAnotherDevice;
    default:
      return PointerKind::kPageable;
  }
}

absl::Status CudaAccelerator::RecordOn(void* stream, engine::Event& event) {
  const DeviceScope scope(device_);
  BRAID_RETURN_IF_ERROR(scope.status());
  auto* const own = static_cast<cudaStream_t>(stream);
  // Braid's streams would join the caller's capture, and then be synchronized.
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  BRAID_RETURN_IF_ERROR(Check(cudaStreamIsCapturing(own, &capture), "cudaStreamIsCapturing"));
  if (capture != cudaStreamCaptureStatusNone) {
    return engine::Unsupported("it is being captured, and a run cannot be part of another graph");
  }
  return Check(cudaEventRecord(CudaEvent::Of(event), own), "cudaEventRecord");
}

absl::Status CudaAccelerator::WaitOn(void* stream, engine::Event& event) {
  const DeviceScope scope(device_);
  BRAID_RETURN_IF_ERROR(scope.status());
  return Check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), CudaEvent::Of(event),
                                   cudaEventWaitDefault),
               "cudaStreamWaitEvent");
}

absl::StatusOr<std::unique_ptr<engine::Recording>> CudaAccelerator::Capture(
    engine::Context& origin, absl::FunctionRef<absl::Status()> enqueue) {
  const DeviceScope scope(device_);
  BRAID_RETURN_IF_ERROR(scope.status());
  auto recording = std::make_unique<GraphRecording>(device_);
  cudaStream_t stream = CudaContext::Of(origin).stream();
  // The global mode would make other threads' allocations fail, the user's among them.
  BRAID_RETURN_IF_ERROR(Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
                              "cudaStreamBeginCapture"));
  absl::Status status = enqueue();
  // Also a capture that has failed must be ended.
  cudaGraph_t graph = nullptr;
  status.Update(Check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture"));
  if (status.ok()) status = recording->Instantiate(graph);
  if (graph != nullptr) status.Update(Check(cudaGraphDestroy(graph), "cudaGraphDestroy"));
  if (!status.ok()) return status;
  return recording;
}

}  // namespace braid::cuda
