#ifndef BRAID_ENGINE_RUNTIME_BINDING_H_
#define BRAID_ENGINE_RUNTIME_BINDING_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/runtime/program.h"

namespace braid::engine {

// The positions of a graph's inputs and outputs, by name. The graph must outlive it.
struct Signature {
  explicit Signature(const Graph& model);

  const Graph& graph;
  std::unordered_map<std::string_view, int> inputs;
  std::unordered_map<std::string_view, int> outputs;
};

// The caller's tensors for one run, checked and in graph order. Kernels need them row-major and
// aligned; any that is not gets a stand-in, which later runs use again.
class Binding {
 public:
  // Checks names and types. Shapes are checked when a program is made for them.
  absl::Status SetInputs(const Signature& signature, const TensorMap& inputs);

  // Checks that these are the program's outputs, and that each has its bytes to itself.
  absl::Status SetOutputs(const Signature& signature, const Program& program,
                          const TensorMap& outputs);

  // Row-major and aligned.
  std::span<const Tensor> inputs() const { return inputs_.usable; }
  std::span<const Tensor> outputs() const { return outputs_.usable; }

  // Copies results from stand-ins to the caller's tensors.
  void DeliverOutputs() const;

  // Lets go of the caller's tensors.
  void Clear();

 private:
  struct Side {
    void Reset(size_t count);
    absl::Status MakeUsable();

    std::vector<Tensor> given;
    std::vector<Tensor> usable;
    std::vector<Tensor> stand_ins;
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
  std::vector<Extent> extents_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_BINDING_H_
