// Sets kernels' knobs by name, as a tuning file would.

#ifndef BRAID_TESTS_CUDA_KNOBS_H_
#define BRAID_TESTS_CUDA_KNOBS_H_

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "tests/support/forwarding_device.h"

namespace braid::cuda::test {

// A value beyond a knob's bounds stands for the nearer one.
using Knobs = std::map<std::string, int64_t, std::less<>>;

class TunedDevice final : public braid::test::ForwardingDevice {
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
