#ifndef BRAID_ENGINE_LOWER_KERNEL_REQUEST_H_
#define BRAID_ENGINE_LOWER_KERNEL_REQUEST_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "engine/device/device.h"
#include "engine/lower/constant_store.h"

namespace braid::engine {

// Settles a kernel's knobs, for tuning.
class Chooser {
 public:
  // The answer lies within the knob's bounds.
  virtual int64_t Choose(const PrepareContext& kernel, const Knob& knob) = 0;

 protected:
  ~Chooser() = default;
};

// Shows a kernel its operands, and notes what it asks for. Lowering acts on the notes afterwards.
class KernelRequest final : public PrepareContext {
 public:
  struct Input {
    TensorDesc desc = {};
    Tensor constant = {};
    std::optional<Shape> order = {};  // In which it must be made dense.
    Memory packed = nullptr;
    int64_t packed_bytes = 0;
    bool ignored = false;
    bool in_place = false;
  };

  KernelRequest(const Node& node, ConstantStore& constants, std::vector<Input> inputs,
                std::vector<TensorDesc> outputs, Chooser* chooser)
      : node_(node),
        constants_(constants),
        chooser_(chooser),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)) {}

  const std::vector<Input>& inputs() const { return inputs_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }

  // Gives the strides of the window that output 0 can have, for an order of its axes.
  using WindowOffer = std::function<std::optional<Shape>(const Shape& order)>;
  void OfferWindow(WindowOffer offer) { offer_ = std::move(offer); }
  bool takes_window() const { return takes_window_; }
  Shape output_order() const { return output_order_.value_or(RowMajorOrder(outputs_[0].rank())); }

  const Node& node() const override { return node_; }
  const TensorDesc& input(int index) const override { return inputs_[index].desc; }
  Tensor constant(int index) const override { return inputs_[index].constant; }
  const TensorDesc& output(int index) const override { return outputs_[index]; }

  absl::Status RequireInputOrder(int index, std::span<const int64_t> order) override {
    Input& input = inputs_[index];
    input.order = ToShape(order);
    input.desc = TensorDesc::Dense(input.desc.dtype, input.desc.shape, order);
    return absl::OkStatus();
  }

  absl::Status PackConstant(int index, std::string_view layout, int64_t bytes,
                            const Packer& pack) override {
    Input& input = inputs_[index];
    if (!input.constant.has_value()) return absl::InternalError("only a constant can be packed");
    BRAID_ASSIGN_OR_RETURN(input.packed, constants_.Packed(input.constant, layout, bytes, pack));
    input.packed_bytes = bytes;
    return absl::OkStatus();
  }

  void SetOutputOrder(int index, std::span<const int64_t> order) override {
    TensorDesc& output = outputs_[index];
    output = TensorDesc::Dense(output.dtype, output.shape, order);
    if (index != 0) return;
    output_order_ = ToShape(order);
    takes_window_ = false;
  }

  void AllowGapsInOutput() override {
    const std::optional<Shape> strides = offer_ ? offer_(output_order()) : std::nullopt;
    takes_window_ = strides.has_value();
    if (strides) outputs_[0].strides = *strides;
  }

  void FixOutput(const TensorDesc& desc) { outputs_[0] = desc; }
  // The output gets no memory.
  void DropOutput(int index) { outputs_[index] = TensorDesc::RowMajor(outputs_[index].dtype, {0}); }
  void IgnoreInput(int index) override { inputs_[index].ignored = true; }
  void AllowInPlace(int input_index) override { inputs_[input_index].in_place = true; }
  void SetScratchBytes(int64_t bytes) override { scratch_bytes_ = bytes; }
  int64_t Choose(const Knob& knob) override {
    return chooser_ != nullptr ? chooser_->Choose(*this, knob) : knob.preferred;
  }

 private:
  const Node& node_;
  ConstantStore& constants_;
  Chooser* chooser_;
  std::vector<Input> inputs_;
  std::vector<TensorDesc> outputs_;
  int64_t scratch_bytes_ = 0;
  WindowOffer offer_;
  std::optional<Shape> output_order_;
  bool takes_window_ = false;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_KERNEL_REQUEST_H_
