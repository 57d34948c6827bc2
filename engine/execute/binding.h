#ifndef BRAID_ENGINE_EXECUTE_BINDING_H_
#define BRAID_ENGINE_EXECUTE_BINDING_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/lower/program.h"
#include "engine/ops/caches.h"

namespace braid::engine {

// The positions of a graph's inputs and outputs, by name, and the device that takes them. Both must
// outlive it.
struct Signature {
  Signature(const Graph& model, Device& target, std::span<const Place> others = {},
            bool lone_rank = true);

  const Graph& graph;
  Device& device;
  std::vector<Place> neighbors;  // Where else a tensor may lie: the session's other GPUs.
  bool alone;                    // Whether no other rank reads the inputs.
  std::vector<Cache> caches;
  std::unordered_map<std::string_view, int> inputs;
  std::unordered_map<std::string_view, int> outputs;
};

// Fails for an input that is not in memory that the device can use, or not where it is said to be.
absl::Status CheckWhereInputsLie(const Signature& signature, std::span<const Tensor> inputs);

// Host memory that a device can reach, and that only grows, since pinning is slow.
class GrowingBuffer {
 public:
  // Loses the contents if it has to grow.
  absl::Status Reserve(Device& device, int64_t bytes);
  std::byte* data() const { return memory_.get(); }

 private:
  Memory memory_;
  int64_t bytes_ = 0;
};

// The caller's tensors for one run, checked and in graph order. Steps need them row-major and
// aligned, and a GPU needs host memory pinned. Any that is not gets a stand-in, which later runs
// use again, unless it has a layout.
class Binding {
 public:
  // Checks names and types. Shapes are checked when a program is made for them. The counter
  // serves a graph that takes kDrawCounter, unless that is among the inputs.
  absl::Status SetInputs(const Signature& signature, const TensorMap& inputs,
                         uint64_t draw_counter = 0);

  // Then picks the tensors that get a layout: caches that grow in place, and strided tensors on a
  // GPU. The program must be one for these layouts. Faults in `outputs` are left to SetOutputs.
  void ChooseLayouts(const Signature& signature, const TensorMap& outputs);
  const Layouts& layouts() const { return layouts_; }

  // Then checks where the inputs lie, and fills their stand-ins.
  absl::Status StageInputs(const Signature& signature);

  // Checks that these are the program's outputs, and that each has its bytes to itself, but
  // for a cache that starts with its input.
  absl::Status SetOutputs(const Signature& signature, const Program& program,
                          const TensorMap& outputs);

  std::span<const Tensor> inputs() const { return inputs_.given; }
  std::span<const Tensor> outputs() const { return outputs_.given; }
  // The elements as steps see them.
  std::byte* input_data(size_t index) const { return inputs_.data[index]; }
  std::byte* output_data(size_t index) const { return outputs_.data[index]; }

  // Copies results from stand-ins to the caller's tensors.
  void DeliverOutputs() const;

  // Lets go of the caller's tensors.
  void Clear();

 private:
  struct Traits {
    bool has_layout = false;
    bool is_cache = false;  // An input that lies at the start of its output, or that output.
  };

  struct Side {
    void Reset(size_t count);
    absl::Status Locate(const Signature& signature, size_t index);
    bool HasStandIn(size_t index) const { return data[index] != given[index].data(); }

    std::vector<Tensor> given;
    std::vector<Traits> traits;
    std::vector<std::byte*> data;
    std::vector<GrowingBuffer> stand_ins;
  };

  struct Extent {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    bool is_output = false;
    const std::string* name = nullptr;
  };

  absl::Status CheckOverlaps(const Program& program);

  Side inputs_;
  Side outputs_;
  Layouts layouts_;
  Tensor draw_counter_;
  std::vector<Extent> extents_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_BINDING_H_
