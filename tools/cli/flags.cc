#include "tools/cli/flags.h"

#include <chrono>
#include <cstdint>
#include <limits>
#include <vector>

#include "absl/strings/str_split.h"
#include "tools/cli/text.h"

namespace braid::cli {
namespace {

// The most that a session accepts.
constexpr int kMostStreams = 64;

Precision ParsePrecision(const std::string& text) {
  if (text == "fp32") return Precision::kFloat32;
  if (text == "tf32") return Precision::kTf32;
  if (text == "fp16") return Precision::kFloat16;
  if (text == "bf16") return Precision::kBFloat16;
  if (text == "int8") return Precision::kInt8;
  if (text == "int4") return Precision::kInt4;
  throw CLI::ValidationError("--precision",
                             "expected fp32, tf32, fp16, bf16, int8 or int4, not \"" + text + "\"");
}

// As "464,2068", or as a tokenizer prints them: "[464, 2068]".
std::vector<int64_t> ParseIds(const std::string& flag, const std::string& text) {
  using Limits = std::numeric_limits<int64_t>;
  std::vector<int64_t> ids;
  for (const std::string_view id :
       absl::StrSplit(text, absl::ByAnyChar("[], \t\r\n"), absl::SkipEmpty())) {
    ids.push_back(ParseNumber(flag, std::string(id), Limits::min(), Limits::max(),
                              "token ids with commas between them"));
  }
  return ids;
}

std::pair<std::string, std::string> SplitInput(const InputSources& inputs, const std::string& flag,
                                               const std::string& text,
                                               const std::string& example) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size()) {
    throw CLI::ValidationError(
        flag, "expected an input's name and a value, as in " + example + ", not \"" + text + "\"");
  }
  const std::string name = text.substr(0, equals);
  if (inputs.Has(name)) {
    throw CLI::ValidationError(flag, "input \"" + name + "\" is given twice");
  }
  return {name, text.substr(equals + 1)};
}

}  // namespace

int ParseCount(const std::string& flag, const std::string& text, int most) {
  return ParseNumber(flag, text, 1, most, "a number from 1 to " + std::to_string(most));
}

CLI::Option* Add(CLI::App& app, const std::string& name, const std::string& value_name,
                 const std::string& help, const Setter& set) {
  const auto set_each = [name, set](const CLI::results_t& values) {
    for (const std::string& value : values) {
      if (value.empty()) throw CLI::ValidationError(name, "the value is empty");
      set(value);
    }
    return true;
  };
  return app.add_option(name, CLI::callback_t(set_each), help)->type_name(value_name);
}

CLI::Option* AddRepeated(CLI::App& app, const std::string& name, const std::string& value_name,
                         const std::string& help, const Setter& set) {
  return Add(app, name, value_name, help, set)->take_all();
}

CLI::Option* AddText(CLI::App& app, const std::string& name, const std::string& value_name,
                     std::string& target, const std::string& help) {
  return Add(app, name, value_name, help, [&target](const std::string& text) { target = text; });
}

void AddCount(CLI::App& app, const std::string& flag, int& target, int most,
              const std::string& help) {
  Add(app, flag, "N", help,
      [&target, flag, most](const std::string& text) { target = ParseCount(flag, text, most); });
}

void AddInputFlags(CLI::App& app, InputSources& inputs, bool draws) {
  AddRepeated(app, "--input", "NAME=FILE", "Read an input from .npy or ONNX .pb. Repeatable",
              [&inputs](const std::string& text) {
                const auto [name, path] = SplitInput(inputs, "--input", text, "x=x.npy");
                inputs.files[name] = {path};
              });
  AddText(app, "--inputs", "PATH", inputs.collection,
          "Read inputs by name from a folder of .npy files, or from one .npz");
  AddRepeated(app, "--shape", "NAME=1x128", "Generate an input of this shape. Repeatable",
              [&inputs](const std::string& text) {
                const auto [name, shape] = SplitInput(inputs, "--shape", text, "x=1x128");
                inputs.shapes[name] = OrThrow("--shape", ParseShape(shape));
              });
  AddRepeated(app, "--dim", draws ? "NAME=N|LOW:HIGH" : "NAME=N",
              std::string("Set a symbolic dimension in every generated input") +
                  (draws ? ", or draw it for each run" : "") + ". Repeatable",
              [&inputs, draws](const std::string& text) {
                const auto [name, range] = OrThrow("--dim", ParseDim(text));
                if (range.is_drawn && !draws) {
                  throw CLI::ValidationError("--dim", "only bench takes a range, as in " + text);
                }
                if (!inputs.dims.emplace(name, range).second) {
                  throw CLI::ValidationError("--dim", "\"" + name + "\" is given twice");
                }
              });
}

void AddSessionFlags(CLI::App& app, SessionOptions& session) {
  AddText(app, "--device", "LIST", session.devices,
          "Such as cpu, cuda:0 or cuda:0,cuda:1. Default: the first GPU, else cpu");
  Add(app, "--parallel", "data|tensor|pipeline",
      "Split the model over the listed devices, or the ranks of mpiexec",
      [&session](const std::string& text) {
        if (text != "data" && text != "tensor" && text != "pipeline") {
          throw CLI::ValidationError("--parallel",
                                     "expected data, tensor or pipeline, not \"" + text + "\"");
        }
        session.parallel = text == "data"     ? Parallel::kData
                           : text == "tensor" ? Parallel::kTensor
                                              : Parallel::kPipeline;
      });
  Add(app, "--timeout", "SECONDS", "Deadline for a run, and for any wait on another rank",
      [&session](const std::string& text) {
        session.timeout = std::chrono::duration<double>(
            ParseNumber("--timeout", text, 1e-9, 1e9, "a number of seconds above 0"));
      });
  AddCount(app, "--threads", session.threads, kMostThreads,
           "Workers of a CPU device. Default: every core, shared among CPU devices");
  Add(app, "--streams", "N", "Compute streams. Default: auto, by a cost model",
      [&session](const std::string& text) {
        session.streams = text == "auto" ? 0 : ParseCount("--streams", text, kMostStreams);
      });
  Add(app, "--memory-limit", "SIZE", "Cap on temporary memory, such as 512MiB",
      [&session](const std::string& text) {
        session.memory_limit = OrThrow("--memory-limit", ParseBytes(text));
      });
  Add(app, "--cache-limit", "SIZE", "Cap on what is kept for shapes that recur. Default: 128MiB",
      [&session](const std::string& text) {
        session.cache_limit = OrThrow("--cache-limit", ParseBytes(text));
      });
  Add(app, "--precision", "TYPE",
      "What a float model's matmuls may round their operands to: fp32, tf32, fp16, bf16, int8 or "
      "int4",
      [&session](const std::string& text) { session.precision = ParsePrecision(text); });
  Add(app, "--seed", "N",
      "Seeds the random operators and sampling. Default: each process draws anew",
      [&session](const std::string& text) {
        session.seed = ParseNumber("--seed", text, uint64_t{0},
                                   std::numeric_limits<uint64_t>::max(), "a whole number from 0");
      });
  AddText(app, "--tuning", "FILE", session.tuning_file, "The file that `braid tune` writes");
  app.add_flag_callback(
      "--no-fallback", [&session] { session.fallback = false; },
      "Falling back to the CPU or to host copies is an error");
  app.add_flag_callback(
      "--no-capture", [&session] { session.capture = false; },
      "Launch a GPU's steps one by one, not as a CUDA Graph");
  app.add_flag_callback(
      "--fuse", [&session] { session.fuse = true; },
      "Compile a GPU's element-wise chains, and warn if NVRTC is missing");
  app.add_flag_callback(
         "--no-fuse", [&session] { session.fuse = false; },
         "Leave a GPU's element-wise chains unfused")
      ->excludes("--fuse");
}

void AddGeneratorFlags(CLI::App& app, GenerationOptions& generation) {
  Add(app, "--tokens", "N", "New tokens of a conversation. Default: 64",
      [&generation](const std::string& text) {
        generation.request.max_tokens = ParseCount("--tokens", text, kMostTokens);
      });
  Add(app, "--kv-cache", "SIZE", "Cap on the KV cache. Default: 4GiB",
      [&generation](const std::string& text) {
        generation.generator.kv_cache_bytes = OrThrow("--kv-cache", ParseBytes(text));
      });
  Add(app, "--kv-type", "TYPE", "Of the KV cache: fp32, fp16 or bf16. Default: fp32",
      [&generation](const std::string& text) {
        if (text != "fp32" && text != "fp16" && text != "bf16") {
          throw CLI::ValidationError("--kv-type",
                                     "expected fp32, fp16 or bf16, not \"" + text + "\"");
        }
        generation.generator.kv_cache_type = text == "fp32"   ? kFloat32
                                             : text == "fp16" ? kFloat16
                                                              : kBFloat16;
      });
}

void AddRequestFlags(CLI::App& app, GenerationOptions& generation) {
  constexpr float kLeast = std::numeric_limits<float>::min();
  constexpr float kMost = std::numeric_limits<float>::max();
  GenerationRequest& request = generation.request;
  Add(app, "--ids", "LIST", "The prompt's token ids, such as 464,2068,7586",
      [&request](const std::string& text) { request.prompt = ParseIds("--ids", text); })
      ->required();
  Add(app, "--stop", "LIST", "Token ids after which to stop",
      [&request](const std::string& text) { request.stop_tokens = ParseIds("--stop", text); });
  Add(app, "--temperature", "X",
      "Sample at this temperature. Default: greedy, or 1 with the next two",
      [&generation](const std::string& text) {
        generation.request.temperature =
            ParseNumber("--temperature", text, 0.0F, kMost, "a number that is not negative");
        generation.has_temperature = true;
      });
  Add(app, "--top-k", "N", "Sample among the N likeliest tokens",
      [&generation](const std::string& text) {
        generation.request.top_k = ParseNumber("--top-k", text, 0, std::numeric_limits<int>::max(),
                                               "a whole number from 0");
        generation.has_filter = true;
      });
  Add(app, "--top-p", "X", "Sample among the likeliest tokens that have this probability together",
      [&generation](const std::string& text) {
        generation.request.top_p =
            ParseNumber("--top-p", text, kLeast, 1.0F, "a number above 0 and at most 1");
        generation.has_filter = true;
      });
  Add(app, "--repetition-penalty", "X", "Above 1, makes the tokens so far less likely",
      [&request](const std::string& text) {
        request.repetition_penalty =
            ParseNumber("--repetition-penalty", text, kLeast, kMost, "a number above 0");
      });
}

void AddOutputFlag(CLI::App& app, SessionOptions& session) {
  AddRepeated(app, "--output", "NAME", "Compute only this output. Repeatable",
              [&session](const std::string& name) { session.outputs.push_back(name); });
}

}  // namespace braid::cli
