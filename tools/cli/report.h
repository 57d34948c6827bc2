// What the commands print: text for people, and JSON, whose keys scripts rely on. Each result ends
// with a newline.

#ifndef BRAID_TOOLS_CLI_REPORT_H_
#define BRAID_TOOLS_CLI_REPORT_H_

#include <string>
#include <vector>

#include "braid/braid.h"
#include "tools/cli/bench.h"
#include "tools/cli/check.h"
#include "tools/cli/generate.h"
#include "tools/cli/tune.h"

namespace braid::cli {

// A run's outputs.
std::string ToText(const TensorMap& outputs);
std::string ToJson(const TensorMap& outputs);

std::string ToText(const ModelBench& bench);
std::string ToJson(const ModelBench& bench);

std::string ToText(const Generation& generation);
std::string ToJson(const Generation& generation);

std::string ToText(const GenerationBench& bench);
std::string ToJson(const GenerationBench& bench);

std::string ToText(const BuiltinBench& bench);
std::string ToJson(const BuiltinBench& bench);

std::string ToText(const std::vector<CollectiveTiming>& timings);
std::string ToJson(const std::vector<CollectiveTiming>& timings);

// As text, each folder's line is printed when it is known, and the list gives only the totals.
std::string ToText(const CheckResult& result);
std::string ToText(const std::vector<CheckResult>& results);
std::string ToJson(const std::vector<CheckResult>& results);

std::string ToText(const ModelTuning& tuning);
std::string ToJson(const ModelTuning& tuning);

std::string ToText(const Inference& inference);
std::string ToJson(const Inference& inference);

std::string ToText(const std::vector<DeviceInfo>& devices);
std::string ToJson(const std::vector<DeviceInfo>& devices);

// The verdict on a saved plan.
std::string VerdictToJson(const Status& verdict);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_REPORT_H_
