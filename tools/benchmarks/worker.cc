// Braid's side of `tools/models/run bench`. tools/models/bench/job.py gives the protocol.

#include <cstdint>
#include <exception>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "braid/braid.h"
#include "hwy/targets.h"
#include "nlohmann/json.hpp"
#include "tools/benchmarks/measure.h"
#include "tools/benchmarks/tasks.h"
#include "tools/cli/files.h"
#include "tools/cli/npy.h"

namespace braid::benchmarks {
namespace {

using Json = nlohmann::json;

Status Invalid(const std::string& message) { return {StatusCode::kInvalidArgument, message}; }

// Unlike getrusage's, this figure owes nothing to the process that started this one.
int64_t PeakBytes() {
  constexpr std::string_view kField = "VmHWM:";
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(kField)) return std::stoll(line.substr(kField.size())) * 1024;
  }
  return 0;
}

void Reply(Json reply) {
  reply["peak_bytes"] = PeakBytes();
  std::cout << reply << '\n' << std::flush;
}

StatusOr<Precision> ParsePrecision(const std::string& name) {
  if (name == "fp32") return Precision::kFloat32;
  if (name == "tf32") return Precision::kTf32;
  if (name == "fp16") return Precision::kFloat16;
  if (name == "bf16") return Precision::kBFloat16;
  if (name == "int8") return Precision::kInt8;
  if (name == "int4") return Precision::kInt4;
  return Invalid("unknown precision " + name);
}

TensorMap ReadInputs(const Json& files) {
  TensorMap inputs;
  for (const auto& [name, path] : files.items()) {
    inputs.Set(name, Must(cli::ParseNpy(Must(cli::ReadFile(path)))));
  }
  return inputs;
}

StatusOr<std::unique_ptr<Task>> Start(const Json& job, const Session& session,
                                      const TensorMap& inputs) {
  const std::string kind = job.at("kind");
  if (kind == "repeat") return Repeat(session, inputs);
  if (kind == "requests") return Requests(session, {});
  if (kind == "decode") {
    return Decode(session, inputs["input_ids"],
                  {.prompt = job.at("prompt"),
                   .tokens_per_turn = job.at("tokens_per_turn"),
                   .capacity = job.at("capacity"),
                   .caches = job.at("caches"),
                   .has_positions = job.at("has_positions")});
  }
  return Invalid("unknown kind of job " + kind);
}

Status Serve(const Json& job) {
  // Highway gives the better targets the lower bits. oneDNN reads its limit from the environment.
  if (job.at("avx2")) hwy::DisableTargets(HWY_AVX2 - 1);
  SessionOptions options = {.devices = "cpu",
                            .threads = job.at("threads"),
                            .streams = job.at("streams"),
                            .tuning_file = job.at("tuning_file")};
  BRAID_ASSIGN_OR_RETURN(options.precision, ParsePrecision(job.at("precision")));
  const TensorMap inputs = ReadInputs(job.at("inputs"));

  const int64_t idle_bytes = PeakBytes();
  const Clock::time_point start = Clock::now();
  const Session session = Must(Session::Create(Must(LoadOnnx(job.at("model"))), options));
  std::unique_ptr<Task> task = Must(Start(job, session, inputs));
  Reply({{"start_ms", MsSince(start)}, {"idle_bytes", idle_bytes}});

  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    const std::string command = request.at("command");
    if (command == "turn") {
      Reply({{"ms", task->Turn(request.at("seconds"))}});
    } else if (command == "serve") {
      task.reset();
      std::vector<TensorMap> requests;
      for (const Json& files : request.at("requests")) requests.push_back(ReadInputs(files));
      task = Requests(session, std::move(requests));
      Reply({{"ms", task->Turn(0)}});
    } else if (command == "restart") {
      const Json& next = request.at("job");
      task = Must(Start(next, session, ReadInputs(next.at("inputs"))));
      Reply(Json::object());
    } else if (command == "save") {
      const std::string folder = request.at("folder");
      int count = 0;
      for (const auto& [name, tensor] : task->outputs()) {
        Check(cli::SaveNpy(folder + "/" + std::to_string(count++) + ".npy", tensor));
      }
      Reply({{"count", count}});
    } else if (command == "steps") {
      Reply({{"count", Json::parse(Must(session.PlanFor(inputs)).ToJson()).at("steps").size()}});
    } else {
      return Invalid("unknown command " + command);
    }
  }
  return {};
}

}  // namespace
}  // namespace braid::benchmarks

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: worker JOB, as tools/models/run bench starts it\n";
    return 2;
  }
  try {
    braid::benchmarks::Check(braid::benchmarks::Serve(nlohmann::json::parse(argv[1])));
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 2;
  }
}
