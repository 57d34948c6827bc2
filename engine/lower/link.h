#ifndef BRAID_ENGINE_LOWER_LINK_H_
#define BRAID_ENGINE_LOWER_LINK_H_

#include <mutex>
#include <string>

#include "engine/device/communicator.h"
#include "engine/lower/kernel_request.h"

namespace braid::engine {

// One rank's way to the others. It makes the kernels of collectives, and keeps their first failure.
class Link {
 public:
  // Without a communicator it can only plan. `role` is that of the stream that its steps get.
  explicit Link(Share share, Role role = Role::kCommunication) : share_(share), role_(role) {}

  // Before any plan is made. The communicator must outlive every run.
  void Connect(Communicator& communicator) { communicator_ = &communicator; }

  Share share() const { return share_; }
  Role role() const { return role_; }
  // Whether the device's operands must pass through host memory, in steps that block.
  bool IsStaged(const Device& device) const {
    return communicator_ != nullptr && communicator_->on_host() && !device.shares_host_memory();
  }

  // Settles the layouts of a node that communicates, and returns this rank's part.
  absl::StatusOr<Collective> Settle(KernelRequest& request) const;
  std::unique_ptr<Kernel> MakeKernel(Device& device, Collective collective, std::string label);

  // See Communicator.
  absl::Status BeginRun(absl::FunctionRef<absl::Status()> still_wanted) {
    return communicator_->BeginRun(still_wanted);
  }
  void EndRun() { communicator_->EndRun(); }

  // Returns when the run's streams can drain. Unless all of it was `enqueued`, other ranks may be
  // waiting in vain, so the group is aborted.
  void Await(const absl::Status& enqueued);
  // Once this has failed it stays so.
  absl::Status status() const;

 private:
  class CollectiveKernel;

  void Fail(const absl::Status& why);

  const Share share_;
  const Role role_;
  Communicator* communicator_ = nullptr;
  mutable std::mutex mutex_;
  absl::Status status_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_LINK_H_
