#include <atomic>
#include <memory>
#include <utility>

#include "engine/api/access.h"
#include "engine/session/devices.h"
#include "engine/session/rank_session.h"
#include "tests/session/graphs.h"
#include "tests/support/forwarding_device.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

enum class Call { kAllocate, kLaunch, kPrepare, kCreate };

// Fails the `nth` call of one kind, and counts the memory that is held.
struct Saboteur {
  absl::Status Permit(Call call) {
    return call == kind && nth-- == 0 ? absl::ResourceExhaustedError("sabotaged")
                                      : absl::OkStatus();
  }
  bool struck() const { return nth < 0; }

  const Call kind;
  std::atomic<int> nth;
  std::atomic<int> blocks = 0;
};

class FailingKernel final : public engine::Kernel {
 public:
  FailingKernel(std::unique_ptr<Kernel> kernel, Saboteur& saboteur)
      : kernel_(std::move(kernel)), saboteur_(saboteur) {}

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    BRAID_RETURN_IF_ERROR(saboteur_.Permit(Call::kLaunch));
    return kernel_->Launch(context, args);
  }

 private:
  const std::unique_ptr<Kernel> kernel_;
  Saboteur& saboteur_;
};

class FailingDevice final : public ForwardingDevice {
 public:
  FailingDevice(Device& device, Saboteur& saboteur)
      : ForwardingDevice(device), saboteur_(saboteur) {}

  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    BRAID_RETURN_IF_ERROR(saboteur_.Permit(Call::kPrepare));
    BRAID_ASSIGN_OR_RETURN(auto kernel, ForwardingDevice::Prepare(context));
    return std::make_unique<FailingKernel>(std::move(kernel), saboteur_);
  }

  absl::StatusOr<engine::Memory> Allocate(int64_t bytes, engine::MemoryUse use) override {
    BRAID_RETURN_IF_ERROR(saboteur_.Permit(Call::kAllocate));
    BRAID_ASSIGN_OR_RETURN(const engine::Memory memory, ForwardingDevice::Allocate(bytes, use));
    ++saboteur_.blocks;
    return engine::Memory(memory.get(), [held = memory, &saboteur = saboteur_](std::byte*) mutable {
      held = nullptr;
      --saboteur.blocks;
    });
  }

  absl::StatusOr<std::unique_ptr<engine::Context>> CreateContext(engine::Role role) override {
    BRAID_RETURN_IF_ERROR(saboteur_.Permit(Call::kCreate));
    return ForwardingDevice::CreateContext(role);
  }

  absl::StatusOr<std::unique_ptr<engine::Event>> CreateEvent(bool timed) override {
    BRAID_RETURN_IF_ERROR(saboteur_.Permit(Call::kCreate));
    return ForwardingDevice::CreateEvent(timed);
  }

 private:
  Saboteur& saboteur_;
};

TEST(DeviceFailuresTest, EachGivesAnErrorNoLeakAndARightNextRun) {
  const Graph graph = Heads();
  const SessionOptions options = {.devices = "cpu", .threads = 2, .streams = 2};
  const auto cpu = Must(engine::ChooseDevice(options, engine::LinkedBackends()));
  const TensorMap inputs = HeadsInput(2, 20);
  const TensorMap expected = Must(CpuSession(graph, options).Run(inputs));
  for (Call kind : {Call::kAllocate, Call::kLaunch, Call::kPrepare, Call::kCreate}) {
    int nth = 0;
    for (; !HasFailure(); ++nth) {
      SCOPED_TRACE(testing::Message() << "kind " << static_cast<int>(kind) << ", call " << nth);
      Saboteur saboteur{kind, nth};
      auto session = Must(engine::RankSession::Create(
          engine::Access::Source(graph), options, engine::LinkedBackends(),
          std::make_unique<FailingDevice>(*cpu, saboteur)));
      const absl::StatusOr<TensorMap> outputs = session->Run(inputs);
      if (!saboteur.struck()) break;
      EXPECT_TRUE(Fails(outputs, StatusCode::kResourceExhausted, "sabotaged"));
      EXPECT_TRUE(SameBits(Must(session->Run(inputs)), expected));
      EXPECT_GT(saboteur.blocks, 0);
      session = nullptr;
      EXPECT_EQ(saboteur.blocks, 0);
    }
    EXPECT_GE(nth, 3) << "kind " << static_cast<int>(kind);
  }
}

}  // namespace
}  // namespace braid::test
