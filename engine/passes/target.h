#ifndef BRAID_ENGINE_PASSES_TARGET_H_
#define BRAID_ENGINE_PASSES_TARGET_H_

#include <functional>

#include "engine/device/device.h"
#include "engine/graph/graph.h"

namespace braid::engine {

using NodePredicate = std::function<bool(const Graph&, const Node&)>;

// What a pass may ask of the device that a graph is rewritten for, which must outlive it.
class Target {
 public:
  explicit Target(const Device& device);

  const DeviceTraits& traits() const { return traits_; }

  // See Device::Supports. A fusion builds the node that it would make, and asks.
  bool Supports(const Graph& graph, const Node& node) const { return supports_(graph, node); }
  // The same, as if the node's floating-point inputs and outputs had these types.
  bool SupportsAs(const Graph& graph, const Node& node, DType inputs, DType outputs) const;
  // The same, for a 16-bit node that may yet be widened. If it is not, Specialize asks again.
  bool SupportsOnceWidened(const Graph& graph, const Node& node) const;

  // The same device, which also declines the nodes that `declines` picks.
  Target Declining(NodePredicate declines) const;

 private:
  DeviceTraits traits_;
  NodePredicate supports_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_TARGET_H_
