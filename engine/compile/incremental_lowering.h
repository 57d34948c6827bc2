#ifndef BRAID_ENGINE_COMPILE_INCREMENTAL_LOWERING_H_
#define BRAID_ENGINE_COMPILE_INCREMENTAL_LOWERING_H_

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "engine/lower/lower.h"
#include "engine/passes/shapes/specialization.h"

namespace braid::engine {

// Gives the programs that ShapeCheck, Specialize and Lower would, for one set of shapes after
// another, and redoes only what differs from the set before. It gives no error: where it gives
// nothing, those have the answer. One thread at a time may call it.
class IncrementalLowering {
 public:
  using Inputs = std::span<const InputShape>;
  // Lower, with the arguments that never change.
  using Lowerer = std::function<absl::StatusOr<Program>(const Graph&, const Layouts&,
                                                        std::unique_ptr<ProgramReviser>*)>;

  // Both graphs and `evaluate` must outlive this. `source` is a ShapeCheck's.
  IncrementalLowering(const Graph& model, const Graph& source, const Evaluator& evaluate,
                      Target target, Lowerer lower);

  // Whether the shapes are proved to pass the ShapeCheck.
  bool Check(Inputs inputs);

  // `take_latest` gives the program that the last call returned, or a copy, if that still exists.
  std::optional<Program> Next(Inputs inputs, const Layouts& layouts,
                              absl::FunctionRef<std::optional<Program>()> take_latest);
  // A program that later ones do not start from.
  std::optional<Program> Aside(Inputs inputs, const Layouts& layouts);

 private:
  const Target target_;
  const Lowerer lower_;
  const bool has_nothing_to_check_;
  InferenceMemo memo_;
  std::optional<ShapeTracer> source_;
  std::optional<ShapeTracer> model_;
  std::unique_ptr<Specialization> graph_;
  std::unique_ptr<ProgramReviser> reviser_;  // Of that graph, for these layouts.
  Layouts layouts_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_INCREMENTAL_LOWERING_H_
