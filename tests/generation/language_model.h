#ifndef BRAID_TESTS_GENERATION_LANGUAGE_MODEL_H_
#define BRAID_TESTS_GENERATION_LANGUAGE_MODEL_H_

#include <cstdint>
#include <span>
#include <vector>

#include "braid/braid.h"

namespace braid::test {

// A small decoder with random weights, in the forms that exporters give it, and its naive
// reference.
struct LanguageModel {
  enum Style {
    kTraced,      // Spelled out, with a mask and position ids.
    kOperator,    // ONNX's Attention. Positions are counted from the past's shape.
    kGroupQuery,  // As onnxruntime-genai writes it. Positions are summed from the mask.
    kMerged,      // Behind an If. The branch for further tokens has no causal mask.
  };
  // What makes it something that a generator must refuse.
  enum Flaw {
    kNone,
    kSeesLaterTokens,
    kBiasByDistance,
    kSumsOverTokens,
    kScalesByLength,
    kCapsScores
  };

  static constexpr int64_t kVocabulary = 37;
  static constexpr int64_t kPositions = 300;
  // The embedding of the last id is infinite.
  static constexpr int64_t kBadId = kVocabulary - 1;

  Graph Build() const;
  // The logits after each token.
  std::vector<std::vector<double>> Logits(std::span<const int64_t> tokens) const;
  // The likeliest tokens after a prompt.
  std::vector<int64_t> Greedy(std::vector<int64_t> tokens, int64_t count) const;

  Style style = kTraced;
  int64_t window = 0;  // Not for kOperator.
  Flaw flaw = kNone;
  int64_t layers = 2;
  int64_t heads = 4;
  int64_t groups = 2;
  int64_t size = 8;
  // With kInt8 or kUInt8, the last matmul is dynamically quantized. The reference's is not.
  DType head_type = kFloat32;
  bool has_bad_id = true;
};

}  // namespace braid::test

#endif  // BRAID_TESTS_GENERATION_LANGUAGE_MODEL_H_
