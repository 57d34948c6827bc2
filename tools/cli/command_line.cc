// The commands of `braid`, and the flags that are their own.

#include "tools/cli/command_line.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <limits>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/core/nearest.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "tools/cli/options.h"
#include "tools/cli/progress.h"
#include "tools/cli/text.h"

namespace braid::cli {
namespace {

enum ExitStatus { kSuccess = 0, kFailure = 1, kBadUsage = 2 };

// The most that a session accepts.
constexpr int kMostRanks = 64;

std::string VersionText() {
  return "braid " + std::string(Version()) +
         "\nback ends: " + absl::StrJoin(BuiltInBackEnds(), ", ");
}

// The complaint about the first word that `app` did not know, if it is a flag or is meant as a
// command. It explains any other error that the line has.
std::optional<std::string> UnknownWord(const CLI::App& app) {
  const std::vector<std::string> words = app.remaining();
  if (words.empty()) return std::nullopt;
  const bool is_flag = words[0].starts_with('-');
  const std::string word = words[0].substr(0, words[0].find('='));
  if (app.get_parent() == nullptr) {
    if (word == "help" || word == "version") {
      return "there is no command \"" + word + "\"; did you mean \"--" + word + "\"?";
    }
    for (const CLI::App* command : app.get_subcommands({})) {
      if (is_flag && command->get_option_no_throw(word) != nullptr) {
        return "\"" + word + "\" must follow the command";
      }
    }
  }
  std::vector<std::string> known;
  if (is_flag) {
    for (const CLI::Option* option : app.get_options()) {
      for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
  } else {
    for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
  }
  if (known.empty()) return std::nullopt;
  const std::string complaint =
      std::string("there is no ") + (is_flag ? "flag" : "command") + " \"" + word + "\"";
  // --output-dir means --output, though it is many letters away.
  std::string_view longest;
  for (const std::string& name : known) {
    if (word.starts_with(name) && name.size() > longest.size()) longest = name;
  }
  if (!longest.empty()) return absl::StrCat(complaint, "; did you mean \"", longest, "\"?");
  return complaint + engine::DidYouMean(word, known);
}

class CommandLine {
 public:
  explicit CommandLine(Gpus gpus) {
    options_.modelled_gpus = gpus == Gpus::kModelled;
    app_.require_subcommand(0, 1);
    app_.footer("Start with `braid bench`. `braid COMMAND --help` lists a command's flags.");
    app_.set_version_flag("--version", VersionText, "Print the version and the back ends built in");
    DeclareRun();
    DeclareGenerate();
    DeclareBench();
    DeclareCheck();
    DeclareInfer();
    DeclarePlan();
    DeclareTune();
    CLI::App& verify =
        Declare("verify", VerifyCommand, "Prove a saved plan free of races and deadlock",
                "plan model.onnx --json > plan.json && braid verify plan.json");
    AddText(verify, "PLAN", "FILE", options_.plan_file, "From `braid plan --json`")->required();
    Declare("devices", DevicesCommand, "List devices, and why a back end is unavailable",
            "devices --json");
  }

  ExitStatus Execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return kSuccess;
    } catch (const CLI::ParseError& error) {
      const std::vector<CLI::App*> chosen = app_.get_subcommands();
      const std::string name = chosen.empty() ? "" : " " + chosen[0]->get_name();
      std::optional<std::string> unknown = UnknownWord(app_);
      if (!unknown && !chosen.empty()) unknown = UnknownWord(*chosen[0]);
      const std::string cause = unknown.value_or(error.what());
      Note(absl::StrCat(cause, "\nSee `braid", name, " --help`."));
      return kBadUsage;
    }
    if (command_ == nullptr) {
      std::fputs(app_.help().c_str(), stderr);
      return kBadUsage;
    }
    const Status status = command_(options_);
    if (!status.message().empty()) Note(status.message());
    return status.ok() ? kSuccess : kFailure;
  }

 private:
  using Command = Status (*)(const Options&);

  CLI::App& Declare(const std::string& name, Command command, const std::string& description,
                    const std::string& example) {
    CLI::App& app = *app_.add_subcommand(name, description);
    app.footer("Example: braid " + example);
    app.callback([this, command] { command_ = command; });
    app.add_flag("--json", options_.json, "Print one JSON document and nothing else");
    return app;
  }

  void DeclareRun() {
    CLI::App& app = Declare("run", RunCommand, "Run a model once and summarize its outputs",
                            "run model.onnx --input x=x.npy --out results");
    AddModel(app)->required();
    AddSessionFlags(app, options_.session);
    AddOutputFlag(app, options_.session);
    AddKeep(app);
    AddGrad(app);
    AddText(app, "--out", "DIR", options_.out, "Write output_0.npy, ... and grad_0.npy, ... here");
    AddTrace(app);
  }

  void DeclareGenerate() {
    CLI::App& app =
        Declare("generate", GenerateCommand, "Continue a prompt of token ids with a decoder",
                "generate model.onnx --ids 464,2068,7586 --tokens 32");
    AddText(app, "MODEL", "FILE", options_.model, "An ONNX decoder with a KV cache")->required();
    AddRequestFlags(app, options_.generation);
    AddGeneratorFlags(app, options_.generation);
    AddSessionFlags(app, options_.session);
  }

  void DeclareBench() {
    CLI::App& app = Declare("bench", BenchCommand,
                            "Time a model, or built-in graphs on one stream and on several",
                            "bench model.onnx --shape x=1x128 --runs 100");
    CLI::Option* model = AddModel(app);
    AddSessionFlags(app, options_.session);
    AddOutputFlag(app, options_.session);
    AddCount(app, "--runs", options_.runs, kMostRuns, "Timed runs. Default: a second's worth");
    AddCount(app, "--concurrency", options_.concurrency, kMostThreads,
             "Callers that share the session");
    AddCount(app, "--batch", options_.session.max_batch, kMostThreads,
             "Merge up to N waiting runs into one");
    app.get_option("--batch")->needs("--concurrency");
    AddGrad(app);
    AddTrace(app);
    app.add_flag("--profile", options_.profile,
                 "Also print time by operator, by node and by stream, and hidden communication");
    for (const char* flag : {"--input", "--inputs", "--shape", "--dim", "--output", "--concurrency",
                             "--parallel", "--grad", "--profile"}) {
      app.get_option(flag)->needs(model);
    }
    app.add_flag("--collectives", options_.collectives,
                 "Time collectives between the listed devices, or the ranks of mpiexec")
        ->excludes(model)
        ->excludes("--trace");
    CLI::Option* generate =
        app.add_flag("--generate", options_.generation.is_timed,
                     "Time a decoder on --concurrency conversations with random prompts")
            ->needs(model);
    AddCount(app, "--prompt", options_.generation.prompt, kMostTokens,
             "Tokens of each prompt. Default: 128");
    AddGeneratorFlags(app, options_.generation);
    for (const char* flag : {"--prompt", "--tokens", "--kv-cache", "--kv-type"})
      app.get_option(flag)->needs(generate);
    for (const char* flag :
         {"--input", "--inputs", "--shape", "--dim", "--output", "--grad", "--trace", "--profile"})
      generate->excludes(flag);
  }

  void DeclareCheck() {
    CLI::App& app = Declare("check", CheckCommand, "Run folders in the ONNX backend-test layout",
                            "check my_model_folder --streams 4 --atol 1e-5");
    AddRepeated(app, "DIR", "", "Holds model.onnx and test_data_set_N/",
                [this](const std::string& folder) { options_.folders.push_back(folder); })
        ->allow_extra_args()
        ->required();
    AddSessionFlags(app, options_.session);
    AddTolerance(app, "--rtol", options_.tolerance.relative, "Relative tolerance. Default: 1e-3");
    AddTolerance(app, "--atol", options_.tolerance.absolute, "Absolute tolerance. Default: 1e-7");
  }

  void DeclareInfer() {
    CLI::App& app = Declare("infer", InferCommand, "Print the type and shape of every value",
                            "infer model.onnx --shape x=1x128");
    AddModel(app)->required();
  }

  void DeclarePlan() {
    CLI::App& app = Declare("plan", PlanCommand, "Print the plan, its memory and its critical path",
                            "plan model.onnx --shape x=1x128 --streams 4 --html plan.html");
    AddModel(app)->required();
    AddSessionFlags(app, options_.session);
    AddOutputFlag(app, options_.session);
    AddKeep(app);
    Add(app, "--ranks", "N", "Plan for this many ranks, which need not exist, and predict the time",
        [this](const std::string& text) {
          options_.cluster.ranks = ParseCount("--ranks", text, kMostRanks);
          options_.predict = true;
        });
    Add(app, "--link", "RATE", "Each rank's link, such as 400GB/s. Default: 25GB/s",
        [this](const std::string& text) {
          options_.cluster.link_bytes_per_second = OrThrow("--link", ParseRate(text));
        })
        ->needs("--ranks");
    app.add_flag("--dot", options_.dot, "Print a Graphviz drawing")
        ->excludes(app.get_option("--json"));
    AddText(app, "--html", "FILE", options_.html, "Write the plan as one self-contained page");
  }

  void DeclareTune() {
    CLI::App& app =
        Declare("tune", TuneCommand, "Measure kernels and streams, and save the winners",
                "tune model.onnx --shape x=1x128 --tuning tuning.json");
    AddModel(app)->required();
    AddSessionFlags(app, options_.session);
    AddOutputFlag(app, options_.session);
    app.get_option("--tuning")->required()->description("Add the winners to this file");
    Add(app, "--budget", "SECONDS", "About the longest that it takes. Default: 20",
        [this](const std::string& text) {
          options_.budget_seconds = ParseNumber("--budget", text, 0.0, 1e9, "a number of seconds");
        });
  }

  // The model, and the flags that give it inputs.
  CLI::Option* AddModel(CLI::App& app) {
    AddInputFlags(app, options_.inputs, /*draws=*/app.get_name() == "bench");
    return AddText(app, "MODEL", "FILE", options_.model, "An ONNX model");
  }

  void AddKeep(CLI::App& app) {
    AddRepeated(app, "--keep", "NAME", "Also output this intermediate value. Repeatable",
                [this](const std::string& name) { options_.session.keep.push_back(name); });
  }

  void AddGrad(CLI::App& app) {
    AddText(app, "--grad", "OUTPUT", options_.grad,
            "Also differentiate this scalar output by every floating-point initializer");
  }

  void AddTrace(CLI::App& app) {
    AddText(app, "--trace", "FILE", options_.trace, "Write a run's timeline for Perfetto");
  }

  static void AddTolerance(CLI::App& app, const std::string& flag, double& target,
                           const std::string& help) {
    Add(app, flag, "X", help, [&target, flag](const std::string& text) {
      target = ParseNumber(flag, text, 0.0, std::numeric_limits<double>::max(),
                           "a number that is not negative");
    });
  }

  CLI::App app_{"Braid runs tensor graphs on several streams.", "braid"};
  Options options_;
  Command command_ = nullptr;
};

}  // namespace

int Main(int argc, char** argv, Gpus gpus) {
  // `bazel run` starts a program in its runfiles, but relative paths mean the user's directory.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY"); folder && chdir(folder) != 0) {
    Note(absl::StrCat("cannot enter BUILD_WORKING_DIRECTORY, which is ", folder));
    return kFailure;
  }
  try {
    return CommandLine(gpus).Execute(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("braid: out of host memory\n", stderr);
  } catch (const std::exception& error) {
    Note(error.what());
  }
  return kFailure;
}

}  // namespace braid::cli
