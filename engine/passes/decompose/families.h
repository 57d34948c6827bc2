#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_FAMILIES_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_FAMILIES_H_

#include <vector>

#include "engine/passes/decompose/decomposer.h"

namespace braid::engine {

std::vector<Decomposition> ArrangingDecompositions();
std::vector<Decomposition> AttentionDecompositions();
std::vector<Decomposition> ConvTransposeDecompositions();
std::vector<Decomposition> EinsumDecompositions();
std::vector<Decomposition> ElementwiseDecompositions();
std::vector<Decomposition> ExperimentalDecompositions();
std::vector<Decomposition> GgufDecompositions();
std::vector<Decomposition> GradientDecompositions();
std::vector<Decomposition> KernelFormDecompositions();
std::vector<Decomposition> MicrosoftAttentionDecompositions();
std::vector<Decomposition> MicrosoftDecoderDecompositions();
std::vector<Decomposition> MicrosoftDecompositions();
std::vector<Decomposition> MicrosoftFusedDecompositions();
std::vector<Decomposition> MicrosoftMatMulDecompositions();
std::vector<Decomposition> MicrosoftNBitsDecompositions();
std::vector<Decomposition> MicrosoftQLinearDecompositions();
std::vector<Decomposition> NormalizationDecompositions();
std::vector<Decomposition> PackingDecompositions();
std::vector<Decomposition> ProductDecompositions();
std::vector<Decomposition> QuantizationDecompositions();
std::vector<Decomposition> QuantizedProductDecompositions();
std::vector<Decomposition> QuantizedTableDecompositions();
std::vector<Decomposition> RecurrentDecompositions();
std::vector<Decomposition> ReductionDecompositions();
std::vector<Decomposition> SamplingDecompositions();
std::vector<Decomposition> SearchingDecompositions();
std::vector<Decomposition> SignalDecompositions();
std::vector<Decomposition> WindowDecompositions();

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_FAMILIES_H_
