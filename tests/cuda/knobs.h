// Sets kernels' knobs by name, as a tuning file would.

#ifndef BRAID_TESTS_CUDA_KNOBS_H_
#define BRAID_TESTS_CUDA_KNOBS_H_

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "engine/device/device.h"

namespace braid::cuda::test {

// A value beyond a knob's bounds stands for the nearer one.
using Knobs = std::map<std::string, int64_t, std::less<>>;

// Passes every call on to a device, which must outlive it.
class ForwardingDevice : public engine::Device {
 public:
  explicit ForwardingDevice(engine::Device& device) : device_(device) {}

  engine::Place place() const override { return device_.place(); }
  engine::DeviceRates rates() const override { return device_.rates(); }
  bool shares_host_memory() const override { return device_.shares_host_memory(); }
  engine::Accelerator* accelerator() override { return device_.accelerator(); }
  bool Implements(std::string_view op) const override { return device_.Implements(op); }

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

class TunedDevice final : public ForwardingDevice {
 public:
  TunedDevice(engine::Device& device, Knobs knobs)
      : ForwardingDevice(device), knobs_(std::move(knobs)) {}

  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    Request request(context, knobs_);
    return ForwardingDevice::Prepare(request);
  }

 private:
  struct Request final : engine::PrepareContext {
    Request(PrepareContext& request, const Knobs& values) : inner(request), knobs(values) {}

    int64_t Choose(const engine::Knob& knob) override {
      const auto found = knobs.find(knob.name);
      return found != knobs.end() ? std::clamp(found->second, knob.least, knob.most)
                                  : knob.preferred;
    }

    const engine::Node& node() const override { return inner.node(); }
    const engine::TensorDesc& input(int index) const override { return inner.input(index); }
    const engine::TensorDesc& output(int index) const override { return inner.output(index); }
    Tensor constant(int index) const override { return inner.constant(index); }
    void IgnoreInput(int index) override { inner.IgnoreInput(index); }
    void AllowInPlace(int index) override { inner.AllowInPlace(index); }
    void SetScratchBytes(int64_t bytes) override { inner.SetScratchBytes(bytes); }

    absl::Status RequireInputOrder(int index, std::span<const int64_t> order) override {
      return inner.RequireInputOrder(index, order);
    }

    absl::Status PackConstant(int index, std::string_view layout, int64_t bytes,
                              const Packer& pack) override {
      return inner.PackConstant(index, layout, bytes, pack);
    }

    void SetOutputOrder(int index, std::span<const int64_t> order) override {
      inner.SetOutputOrder(index, order);
    }

    PrepareContext& inner;
    const Knobs& knobs;
  };

  const Knobs knobs_;
};

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_KNOBS_H_
