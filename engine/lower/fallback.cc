#include "engine/lower/fallback.h"

#include <memory>
#include <mutex>
#include <utility>

#include "engine/lower/custom_kernel.h"

namespace braid::engine {
namespace {

class FallbackKernel final : public Kernel {
 public:
  FallbackKernel(Device& device, Device& cpu, Link* link, std::unique_ptr<Kernel> kernel,
                 std::unique_ptr<Context> stream)
      : device_(device),
        cpu_(cpu),
        link_(link),
        kernel_(std::move(kernel)),
        stream_(std::move(stream)) {}

  absl::Status Launch(Context& context, const LaunchArgs& args) const override {
    // The context may be behind a collective, for which only the link waits with a timeout.
    if (link_ != nullptr) link_->Await(absl::OkStatus());
    Context* const waiting = &context;
    BRAID_RETURN_IF_ERROR(device_.Synchronize({&waiting, 1}));
    const std::scoped_lock lock(mutex_);
    Context* const stream = stream_.get();
    BRAID_RETURN_IF_ERROR(stream->Launch(*kernel_, args));
    return cpu_.Synchronize({&stream, 1});
  }

 private:
  Device& device_;
  Device& cpu_;
  Link* const link_;
  const std::unique_ptr<Kernel> kernel_;
  mutable std::mutex mutex_;  // Concurrent runs take turns on the one stream.
  const std::unique_ptr<Context> stream_;
};

}  // namespace

KernelOr Fallback::Prepare(PrepareContext& request, const absl::Status& why) {
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, PrepareOn(cpu_, request));
  BRAID_ASSIGN_OR_RETURN(std::unique_ptr<Context> stream, cpu_.CreateContext(Role::kCompute));
  if (const Node& node = request.node(); warned_ops_.insert(node.op).second) {
    warn_(absl::StrCat(node.Label(), " runs on the CPU instead of ", device_.place().ToString(),
                       ", and so may other ", node.op, " nodes: ", why.message()));
  }
  return std::make_unique<FallbackKernel>(device_, cpu_, link_, std::move(kernel),
                                          std::move(stream));
}

}  // namespace braid::engine
