#ifndef BRAID_ENGINE_SESSION_DEVICE_RUNTIME_H_
#define BRAID_ENGINE_SESSION_DEVICE_RUNTIME_H_

#include <memory>
#include <utility>

#include "braid/session.h"
#include "engine/execute/executor.h"

namespace braid::engine {

// Where a rank runs: its device, with the workers, streams and frames on it. Nothing here belongs
// to a model, so sessions of one rank can share it.
struct DeviceRuntime {
  // The link may be null, and must outlive this.
  DeviceRuntime(std::unique_ptr<Device> opened, std::unique_ptr<Device> cpu,
                const SessionOptions& options, Link* link)
      : device(std::move(opened)),
        host(std::move(cpu)),
        executor(*device, options.max_concurrent_runs, options.memory_limit, link) {}

  const std::unique_ptr<Device> device;
  const std::shared_ptr<Device> host;  // Folds constants, and runs what a GPU cannot.
  Executor executor;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_SESSION_DEVICE_RUNTIME_H_
