#ifndef BRAID_ENGINE_PASSES_COMPOSITES_FAMILIES_H_
#define BRAID_ENGINE_PASSES_COMPOSITES_FAMILIES_H_

#include <vector>

#include "engine/passes/composites/speller.h"

namespace braid::engine {

std::vector<Spelling> ArrangingSpellings();
std::vector<Spelling> AttentionSpellings();
std::vector<Spelling> ConvTransposeSpellings();
std::vector<Spelling> EinsumSpellings();
std::vector<Spelling> ElementwiseSpellings();
std::vector<Spelling> MicrosoftSpellings();
std::vector<Spelling> NormalizationSpellings();
std::vector<Spelling> ProductSpellings();
std::vector<Spelling> QuantizationSpellings();
std::vector<Spelling> RecurrentSpellings();
std::vector<Spelling> ReductionSpellings();
std::vector<Spelling> SamplingSpellings();
std::vector<Spelling> SearchingSpellings();
std::vector<Spelling> SignalSpellings();
std::vector<Spelling> WindowSpellings();

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_COMPOSITES_FAMILIES_H_
