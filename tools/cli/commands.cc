#include "tools/cli/commands.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "engine/core/printable.h"
#include "tools/cli/bench.h"
#include "tools/cli/check.h"
#include "tools/cli/errors.h"
#include "tools/cli/files.h"
#include "tools/cli/generate.h"
#include "tools/cli/inputs.h"
#include "tools/cli/job.h"
#include "tools/cli/npy.h"
#include "tools/cli/progress.h"
#include "tools/cli/report.h"
#include "tools/cli/tune.h"

namespace braid::cli {
namespace {

// JSON keeps its meaning.
Status Print(std::string_view raw) {
  const std::string text = engine::PrintableLines(raw);
  std::fwrite(text.data(), 1, text.size(), stdout);
  if (!text.ends_with('\n')) std::fputc('\n', stdout);
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return {};
  return Invalid("cannot write to standard output: ", std::generic_category().message(errno));
}

template <class Result>
Status Report(const Result& result, const Options& options) {
  return Print(options.json ? ToJson(result) : ToText(result));
}

// Shows `what` for as long as the work lasts.
template <class Work>
auto While(std::string what, const Work& work) {
  const Progress progress(std::move(what));
  return work();
}

StatusOr<Plan> MakePlan(const Options& given, const Processes& processes) {
  const Progress progress("planning " + given.model);
  const StatusOr<Graph> graph = LoadOnnx(given.model);
  const StatusOr<Options> resolved = graph.ok() ? ResolveInputs(*graph, given) : graph.status();
  BRAID_RETURN_IF_ERROR(
      processes.Agree(resolved.ok() ? CheckComplete(*graph, resolved->inputs) : resolved.status()));
  const Options& options = *resolved;
  const SessionOptions settings = SessionOptionsFor(*graph, options);
  // A session would hold the plan of this process alone.
  if (options.predict || processes.several()) {
    Cluster cluster = options.cluster;
    if (!options.predict) cluster.ranks = processes.count();
    BRAID_ASSIGN_OR_RETURN(const ShapeMap shapes, InputShapes(*graph, options.inputs));
    return PredictPlan(*graph, shapes, settings, cluster);
  }
  BRAID_ASSIGN_OR_RETURN(const Session session, Session::Create(*graph, settings));
  // Shapes alone cost no memory, but the elements in a file may settle a shape further on.
  if (options.inputs.files.empty()) {
    StatusOr<Plan> plan = session.PlanForShapes(options.inputs.shapes);
    if (plan.status().code() != StatusCode::kFailedPrecondition) return plan;
  }
  BRAID_ASSIGN_OR_RETURN(const TensorMap inputs, MakeInputs(*graph, options.inputs));
  return session.PlanFor(inputs);
}

}  // namespace

Status RunCommand(const Options& options) {
  BRAID_ASSIGN_OR_RETURN(const Job job, LoadJob(options));
  const Session& session = job.session;
  std::string trace;
  BRAID_ASSIGN_OR_RETURN(const TensorMap outputs, While("planning and running", [&] {
                           return session.Run(job.inputs,
                                              {.trace = options.trace.empty() ? nullptr : &trace});
                         }));
  if (!job.processes.speaks()) return {};
  if (!options.out.empty()) {
    BRAID_RETURN_IF_ERROR(MakeFolder(options.out));
    size_t own = 0;
    size_t gradients = 0;
    for (const ValueInfo& output : session.outputs()) {
      const bool is_gradient =
          gradients < job.gradients.size() && output.name == job.gradients[gradients];
      const std::string file = is_gradient ? absl::StrCat("/grad_", gradients++, ".npy")
                                           : absl::StrCat("/output_", own++, ".npy");
      BRAID_RETURN_IF_ERROR(SaveNpy(options.out + file, outputs[output.name]));
    }
  }
  if (!options.trace.empty()) BRAID_RETURN_IF_ERROR(WriteFile(options.trace, {trace}));
  return Report(outputs, options);
}

Status GenerateCommand(const Options& options) {
  BRAID_ASSIGN_OR_RETURN(const Generation generation, Generate(options));
  return Report(generation, options);
}

Status BenchCommand(const Options& options) {
  if (options.generation.is_timed) {
    BRAID_ASSIGN_OR_RETURN(const GenerationBench bench, BenchGeneration(options));
    return Report(bench, options);
  }
  if (options.collectives) {
    BRAID_ASSIGN_OR_RETURN(const Processes processes, Processes::Join(options.session));
    BRAID_ASSIGN_OR_RETURN(const std::vector<CollectiveTiming> timings, BenchCollectives(options));
    return processes.speaks() ? Report(timings, options) : Status();
  }
  if (!options.model.empty()) {
    BRAID_ASSIGN_OR_RETURN(const Job job, LoadJob(options));
    BRAID_ASSIGN_OR_RETURN(const ModelBench bench, BenchModel(job, options));
    return job.processes.speaks() ? Report(bench, options) : Status();
  }
  BRAID_ASSIGN_OR_RETURN(const BuiltinBench bench, BenchBuiltins(options));
  BRAID_RETURN_IF_ERROR(Report(bench, options));
  for (const StreamComparison& graph : bench.graphs) {
    BRAID_RETURN_IF_ERROR(Annotate(graph.name + " differs on several streams", graph.agreement));
  }
  return {};
}

Status CheckCommand(const Options& options) {
  BRAID_ASSIGN_OR_RETURN(const Processes processes, Processes::JoinIfParallel(options.session));
  std::vector<CheckResult> results;
  for (const std::string& folder : options.folders) {
    results.push_back(While(
        absl::StrCat("checking ", results.size() + 1, " of ", options.folders.size(), ": ", folder),
        [&] { return CheckFolder(folder, options.session, options.tolerance, processes); }));
    if (!processes.speaks() && !results.back().status.ok())
      std::fputs(ToText(results.back()).c_str(), stderr);
    if (!options.json && processes.speaks()) BRAID_RETURN_IF_ERROR(Print(ToText(results.back())));
  }
  if (processes.speaks()) BRAID_RETURN_IF_ERROR(Report(results, options));
  // The report has said it all, and its totals stay the last line.
  return std::ranges::all_of(results, &Status::ok, &CheckResult::status) ? Status() : Invalid("");
}

Status InferCommand(const Options& options) {
  BRAID_ASSIGN_OR_RETURN(const Graph graph, While("loading " + options.model,
                                                  [&] { return LoadOnnx(options.model); }));
  BRAID_ASSIGN_OR_RETURN(const Options resolved, ResolveInputs(graph, options));
  BRAID_ASSIGN_OR_RETURN(const ShapeMap shapes, InputShapes(graph, resolved.inputs));
  BRAID_ASSIGN_OR_RETURN(const Inference inference, graph.Infer(shapes));
  return Report(inference, options);
}

Status PlanCommand(const Options& options) {
  BRAID_ASSIGN_OR_RETURN(const Processes processes, Processes::JoinIfParallel(options.session));
  BRAID_ASSIGN_OR_RETURN(const Plan plan, MakePlan(options, processes));
  if (!processes.speaks()) return {};
  if (!options.html.empty()) BRAID_RETURN_IF_ERROR(WriteFile(options.html, {plan.ToHtml()}));
  if (options.dot) return Print(plan.ToDot());
  if (options.json) return Print(plan.ToJson());
  return Print(options.html.empty() ? plan.ToText() : "wrote " + options.html);
}

Status TuneCommand(const Options& options) {
  BRAID_ASSIGN_OR_RETURN(const ModelTuning tuning, TuneModel(options));
  return Report(tuning, options);
}

Status VerifyCommand(const Options& options) {
  BRAID_ASSIGN_OR_RETURN(const std::string json, ReadFile(options.plan_file));
  const Status verdict = VerifyPlan(json);
  if (options.json) {
    BRAID_RETURN_IF_ERROR(Print(VerdictToJson(verdict)));
  } else if (verdict.ok()) {
    return Print(options.plan_file + ": no race, no deadlock");
  }
  return Annotate(options.plan_file, verdict);
}

Status DevicesCommand(const Options& options) {
  std::vector<DeviceInfo> devices = ListDevices();
  for (DeviceInfo& device : devices) {
    if (options.modelled_gpus && IsGpu(device.name)) device.description.insert(0, "modelled: ");
  }
  return Report(devices, options);
}

}  // namespace braid::cli
