#ifndef BRAID_ENGINE_GENERATION_PROBE_H_
#define BRAID_ENGINE_GENERATION_PROBE_H_

#include <span>
#include <string>
#include <vector>

#include "engine/device/device.h"
#include "engine/generation/decoder.h"

namespace braid::engine {

// Runs a part of a decoder by itself on the host, to see what it computes. The mask is all ones,
// and the position ids count on from the past.
class Probe {
 public:
  // The part that computes `result` from the `leaves`, which are floats, and from what does not
  // depend on tokens. The decoder and the back ends must outlive this.
  Probe(const Decoder& decoder, std::span<const Backend> backends, ValueId result,
        std::vector<ValueId> leaves = {});

  // Equal only for parts that compute the same.
  std::string Key() const;

  // `leaves` are float32. The result has its own type.
  absl::StatusOr<Tensor> Run(Lengths lengths, std::span<const Tensor> leaves = {}) const;

 private:
  const Decoder& decoder_;
  const std::span<const Backend> backends_;
  const size_t leaves_;
  std::vector<ValueId> inputs_;  // Of the part, as the decoder numbers them. The leaves are first.
  Graph part_;
};

// The elements of a row-major host tensor of any type for arithmetic.
std::vector<double> ReadReals(const Tensor& tensor);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_PROBE_H_
