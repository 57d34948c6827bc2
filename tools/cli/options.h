#ifndef BRAID_TOOLS_CLI_OPTIONS_H_
#define BRAID_TOOLS_CLI_OPTIONS_H_

#include <string>
#include <string_view>
#include <vector>

#include "braid/braid.h"
#include "tools/cli/dims.h"
#include "tools/cli/tensor_files.h"

namespace braid::cli {

// Where the inputs come from. No name is in both maps.
struct InputSources {
  TensorFiles files;
  ShapeMap shapes;  // Of inputs to generate.
  // ResolveInputs adds what these two give to the maps.
  std::string collection;  // A folder or an .npz.
  DimRanges dims;
  InputDraws draws;
  // Whether an input with neither a source nor a fixed shape is left out, for the session to ask
  // for if its outputs need it.
  bool may_lack = false;

  bool Has(const std::string& name) const { return files.contains(name) || shapes.contains(name); }
};

// Two floats agree when |actual - expected| <= absolute + relative * |expected|.
struct Tolerance {
  double relative = 1e-3;
  double absolute = 1e-7;
};

inline bool IsGpu(std::string_view device) { return device.starts_with("cuda"); }

// What `generate` and `bench --generate` are given.
struct GenerationOptions {
  bool is_timed = false;
  GeneratorOptions generator;  // Without its session.
  GenerationRequest request;
  bool has_temperature = false;
  bool has_filter = false;  // --top-k or --top-p.
  int prompt = 128;         // The length of bench's prompts.
};

// The command line, parsed. An empty path means that the argument was not given.
struct Options {
  std::string model;
  std::string plan_file;
  std::vector<std::string> folders;
  InputSources inputs;
  SessionOptions session;
  GenerationOptions generation;
  Tolerance tolerance;
  int runs = 0;         // 0 fills a fixed time.
  int concurrency = 0;  // 0 is one caller, with no throughput reported.
  double budget_seconds = 20;
  Cluster cluster;
  bool predict = false;  // For the cluster.
  bool collectives = false;
  std::string grad;  // The output to differentiate.
  std::string out;
  std::string trace;
  std::string html;
  bool profile = false;
  bool json = false;
  bool dot = false;
  bool modelled_gpus = false;  // Set by the program, not by a flag.
};

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_OPTIONS_H_
