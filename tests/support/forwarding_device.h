#ifndef BRAID_TESTS_SUPPORT_FORWARDING_DEVICE_H_
#define BRAID_TESTS_SUPPORT_FORWARDING_DEVICE_H_

#include <memory>

#include "engine/device/device.h"

namespace braid::test {

// Passes every call on to a device, which must outlive it.
class ForwardingDevice : public engine::Device {
 public:
  explicit ForwardingDevice(engine::Device& device) : device_(device) {}

  engine::Place place() const override { return device_.place(); }
  engine::DeviceRates rates() const override { return device_.rates(); }
  engine::DeviceTraits traits() const override { return device_.traits(); }
  engine::Accelerator* accelerator() override { return device_.accelerator(); }
  bool Supports(const engine::Graph& graph, const engine::Node& node) const override {
    return device_.Supports(graph, node);
  }

  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    return device_.Prepare(context);
  }

  absl::StatusOr<engine::Memory> Allocate(int64_t bytes, engine::MemoryUse use) override {
    return device_.Allocate(bytes, use);
  }

  absl::Status Write(std::byte* target, std::span<const std::byte> source) override {
    return device_.Write(target, source);
  }

  absl::StatusOr<std::unique_ptr<engine::Context>> CreateContext(engine::Role role) override {
    return device_.CreateContext(role);
  }

  absl::StatusOr<std::unique_ptr<engine::Event>> CreateEvent(bool timed) override {
    return device_.CreateEvent(timed);
  }

  absl::Status Synchronize(std::span<engine::Context* const> contexts) override {
    return device_.Synchronize(contexts);
  }

 private:
  engine::Device& device_;
};

}  // namespace braid::test

#endif  // BRAID_TESTS_SUPPORT_FORWARDING_DEVICE_H_
