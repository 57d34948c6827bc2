// From --input, --inputs, --shape and --dim to what a graph or a session takes.

#ifndef BRAID_TOOLS_CLI_INPUTS_H_
#define BRAID_TOOLS_CLI_INPUTS_H_

#include "braid/braid.h"
#include "tools/cli/options.h"

namespace braid::cli {

// The options, with the files and shapes that --inputs and --dim mean for this graph. An input that
// --input or --shape names keeps that source, and one that has a file is not generated.
StatusOr<Options> ResolveInputs(const Graph& graph, Options options);

// Every input that a run needs: read from its file, or else generated with its name as the seed.
StatusOr<TensorMap> MakeInputs(const Graph& graph, const InputSources& sources);

// The shapes of the inputs that `sources` names, apart from those with a default.
StatusOr<ShapeMap> InputShapes(const Graph& graph, const InputSources& sources);

ShapeMap ShapesOf(const TensorMap& tensors);

// Fails on a name that is no input, and on inputs that have neither a source nor a fixed shape.
Status CheckComplete(const Graph& graph, const InputSources& sources);

// The session's options, under which it takes every input that is named, defaulted ones included.
SessionOptions SessionOptionsFor(const Graph& graph, const Options& options);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_INPUTS_H_
