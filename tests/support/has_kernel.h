#ifndef BRAID_TESTS_SUPPORT_HAS_KERNEL_H_
#define BRAID_TESTS_SUPPORT_HAS_KERNEL_H_

#include <string>
#include <string_view>

#include "engine/device/device.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::test {

// Whether the device takes a node of the operator with its default attributes, whose values all
// have this type and, if `rank` is not negative, that many axes of extent 1.
inline bool HasKernel(const engine::Device& device, std::string_view op, DType type = kFloat32,
                      int rank = -1) {
  engine::Graph graph;
  engine::Facts facts{type};
  if (rank >= 0) facts.shape.emplace(rank, 1);
  engine::Node node{{}, std::string(op), {}, {graph.AddValue("output", facts)}};
  if (const engine::Schema* schema = engine::FindSchema(op)) {
    for (int i = 0; i < schema->min_inputs; ++i)
      node.inputs.push_back(graph.AddValue("input", facts));
    for (const engine::AttributeSpec& spec : schema->attributes) {
      if (spec.presence != engine::AttributeSpec::kOptional)
        node.attributes[std::string(spec.name)] = spec.value;
    }
  }
  return device.Supports(graph, node);
}

}  // namespace braid::test

#endif  // BRAID_TESTS_SUPPORT_HAS_KERNEL_H_
