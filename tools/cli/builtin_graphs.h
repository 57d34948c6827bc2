#ifndef BRAID_TOOLS_CLI_BUILTIN_GRAPHS_H_
#define BRAID_TOOLS_CLI_BUILTIN_GRAPHS_H_

#include <span>
#include <string_view>

#include "braid/braid.h"

namespace braid::cli {

// A graph of realistic size, with fixed input shapes and seeded weights. It uses only operators
// that every back end has.
struct BuiltinGraph {
  std::string_view name;
  std::string_view description;
  StatusOr<Graph> (*build)();
  bool traced = false;  // Whether this is the one that --trace records.
};

std::span<const BuiltinGraph> BuiltinGraphs();

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_BUILTIN_GRAPHS_H_
