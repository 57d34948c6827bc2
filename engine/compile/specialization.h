#ifndef BRAID_ENGINE_COMPILE_SPECIALIZATION_H_
#define BRAID_ENGINE_COMPILE_SPECIALIZATION_H_

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/compile/shape_cache.h"
#include "engine/passes/pipeline.h"
#include "engine/passes/shapes/shape_program.h"

namespace braid::engine {

// A segment after its last pass. It serves all the input shapes that keep the guards of those
// passes, with the same nodes and values. One thread at a time may call it.
class Specialization {
 public:
  // The arguments are those of ShapeProgram::Create.
  static absl::StatusOr<std::unique_ptr<Specialization>> Create(const Graph& segment,
                                                                const Graph& source,
                                                                std::span<const InputShape> inputs,
                                                                const PassOptions& options);

  // Its shapes are numbers: those of the last inputs that it has accepted.
  const Graph& graph() const { return graph_; }

  // False if it does not serve these inputs. Create then gives one that does, or says why none can.
  bool Reshape(std::span<const InputShape> inputs);
  // By value, whether its facts may have changed since the last call.
  std::vector<char> TakeChanges() {
    return std::exchange(changed_, std::vector<char>(graph_.values.size()));
  }

  ShapeCache::Cost cost() const { return cost_; }

 private:
  Specialization() = default;

  std::unique_ptr<ShapeProgram> shapes_;
  Graph graph_;
  std::vector<char> changed_;
  ShapeCache::Cost cost_;
  bool is_spoiled_ = false;  // By a failed allocation.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_SPECIALIZATION_H_
