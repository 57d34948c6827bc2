#ifndef BRAID_ENGINE_RUNTIME_KERNEL_STEPS_H_
#define BRAID_ENGINE_RUNTIME_KERNEL_STEPS_H_

#include <string>

#include "engine/ops/schema.h"
#include "engine/runtime/concat_windows.h"
#include "engine/runtime/link.h"
#include "engine/runtime/value_table.h"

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
        windows_(windows) {}

  absl::Status Add(const Node& node, const Schema& schema);
  absl::Status AddCollective(const Node& node, const Schema& schema);

 private:
  KernelRequest MakeRequest(const Node& node, bool on_host);
  std::string Label(const Node& node) const;
  absl::Status AddKernel(const Node& node, const Schema& schema, const KernelRequest& request,
                         KernelOr kernel, bool on_host);

  const Graph& graph_;
  Device& device_;
  ConstantStore& constants_;
  Fallback* const fallback_;
  Link* const link_;
  Chooser* const chooser_;
  ProgramBuilder& builder_;
  ValueTable& values_;
  ConcatWindows& windows_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_KERNEL_STEPS_H_
