#ifndef BRAID_ENGINE_OPS_FAMILIES_H_
#define BRAID_ENGINE_OPS_FAMILIES_H_

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "engine/ops/schema.h"

namespace braid::engine {

std::vector<Schema> ArrangingSchemas();
std::vector<Schema> AttentionSchemas();
std::vector<Schema> CommunicationSchemas();
std::vector<Schema> ControlSchemas();
std::vector<Schema> EinsumSchemas();
std::vector<Schema> ElementwiseSchemas();
std::vector<Schema> EmbeddingBagSchemas();
std::vector<Schema> ExperimentalSchemas();
std::vector<Schema> FusedPointwiseSchemas();
std::vector<Schema> GenerationSchemas();
std::vector<Schema> GradientSchemas();
std::vector<Schema> IndexingSchemas();
std::vector<Schema> ListSchemas();
std::vector<Schema> LossSchemas();
std::vector<Schema> MatMulSchemas();
std::vector<Schema> MicrosoftAttentionSchemas();
std::vector<Schema> MicrosoftDecoderSchemas();
std::vector<Schema> MicrosoftFusedSchemas();
std::vector<Schema> MicrosoftNBitsSchemas();
std::vector<Schema> MicrosoftQuantizedSchemas();
std::vector<Schema> MicrosoftSchemas();
std::vector<Schema> NormalizationSchemas();
std::vector<Schema> PackingSchemas();
std::vector<Schema> QuantizationSchemas();
std::vector<Schema> QuantizedProductSchemas();
std::vector<Schema> QuantizedTableSchemas();
std::vector<Schema> RandomSchemas();
std::vector<Schema> RecurrentSchemas();
std::vector<Schema> ReshapingSchemas();
std::vector<Schema> SamplingSchemas();
std::vector<Schema> SearchingSchemas();
std::vector<Schema> SelectionSchemas();
std::vector<Schema> SeparableConvSchemas();
std::vector<Schema> SignalSchemas();
std::vector<Schema> UnfoldingSchemas();
std::vector<Schema> WindowSchemas();

// Gives the traits to those of a family's schemas that have these names.
void AddTraits(std::vector<Schema>& family, uint32_t traits,
               std::initializer_list<std::string_view> ops);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_FAMILIES_H_
