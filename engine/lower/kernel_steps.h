#ifndef BRAID_ENGINE_LOWER_KERNEL_STEPS_H_
#define BRAID_ENGINE_LOWER_KERNEL_STEPS_H_

#include <string>
#include <unordered_map>

#include "engine/lower/concat_windows.h"
#include "engine/lower/link.h"
#include "engine/lower/recent_kernels.h"
#include "engine/lower/state_updates.h"
#include "engine/lower/value_table.h"
#include "engine/ops/schema.h"

namespace braid::engine {

// Prepares the kernels of a graph's nodes, and adds their steps with what those ask for.
class KernelSteps {
 public:
  KernelSteps(const Graph& graph, Device& device, ConstantStore& constants, Fallback* fallback,
              Link* link, Chooser* chooser, ProgramBuilder& builder, ValueTable& values,
              ConcatWindows& windows)
      : graph_(graph),
        device_(device),
        constants_(constants),
        fallback_(fallback),
        link_(link),
        chooser_(chooser),
        builder_(builder),
        values_(values),
        windows_(windows),
        updates_(FindStateUpdates(graph)) {}

  absl::Status Add(const Node& node, const Schema& schema);
  // For a node whose result is a KV cache that holds its past already.
  absl::Status AddInPlace(Node node, const Schema& schema, const BufferView& cache);
  absl::Status AddCollective(const Node& node, const Schema& schema);

  // Before the graph changes.
  void ForgetKernels() { recent_.Clear(); }

  // Whether the step that computes a state's next value has written it in place.
  bool HasUpdated(const Graph::State& state);

 private:
  KernelRequest MakeRequest(const Node& node, bool on_host);
  std::string Label(const Node& node) const;
  BufferView PlaceResult(const Node& node, const KernelRequest& request,
                         const std::vector<BufferView>& inputs, Task& task);
  absl::Status AddKernel(const Node& node, const Schema& schema, const KernelRequest& request,
                         absl::StatusOr<std::shared_ptr<const Kernel>> kernel, bool on_host,
                         std::optional<Collective> collective = {},
                         const BufferView* cache = nullptr);

  const Graph& graph_;
  Device& device_;
  ConstantStore& constants_;
  Fallback* const fallback_;
  Link* const link_;
  Chooser* const chooser_;
  ProgramBuilder& builder_;
  ValueTable& values_;
  ConcatWindows& windows_;
  const std::unordered_map<ValueId, ValueId> updates_;
  RecentKernels recent_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_KERNEL_STEPS_H_
