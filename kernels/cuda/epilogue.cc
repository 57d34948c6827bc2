#include "kernels/cuda/epilogue.h"

#include <utility>

#include "kernels/cuda/map_launcher.h"

namespace braid::cuda {
namespace {

using engine::TensorDesc;

constexpr std::pair<std::string_view, Activation> kActivations[] = {
    {"none", Activation::kNone}, {"Relu", Activation::kRelu},
    {"Gelu", Activation::kGelu}, {"GeluTanh", Activation::kGeluTanh},
    {"Tanh", Activation::kTanh}, {"Sigmoid", Activation::kSigmoid},
};

}  // namespace

absl::StatusOr<Activation> ActivationNamed(std::string_view name) {
  for (const auto& [listed, activation] : kActivations) {
    if (listed == name) return activation;
  }
  return engine::Unsupported("CUDA has no activation named ", name);
}

absl::StatusOr<Epilogue> Epilogue::Prepare(const CudaDevice& device, const TensorDesc& result,
                                           const std::optional<TensorDesc>& bias,
                                           const std::optional<TensorDesc>& residual,
                                           std::string_view activation) {
  Epilogue epilogue;
  BRAID_ASSIGN_OR_RETURN(const Activation named, ActivationNamed(activation));
  epilogue.has_bias_ = bias.has_value();
  epilogue.has_residual_ = residual.has_value();
  if (!bias && !residual && named == Activation::kNone) return epilogue;

  MapChoice<4> choice;
  ForEachFloatClass([&]<class Class>(Class /*elements*/) {
    if (Class::Holds(ElementOf(result.dtype))) {
      choice.Set(EpilogueMap<Class>{{named, bias.has_value(), residual.has_value()}});
    }
  });
  // The result stands in for an omitted operand: its thread is loading that element anyway.
  auto map = std::make_shared<MapLauncher<4>>();
  BRAID_RETURN_IF_ERROR(map->Prepare(
      device, choice, {result, result, bias.value_or(result), residual.value_or(result)}));
  epilogue.map_ = std::move(map);
  return epilogue;
}

absl::Status Epilogue::Launch(engine::Context& context, std::byte* result, const std::byte* bias,
                              const std::byte* residual) const {
  if (map_ == nullptr) return absl::OkStatus();
  return map_->Launch(
      context, {result, result, has_bias_ ? bias : result, has_residual_ ? residual : result});
}

}  // namespace braid::cuda
