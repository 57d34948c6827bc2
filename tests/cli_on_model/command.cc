#include "tests/cli_on_model/command.h"

#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "tests/cuda/model/model.h"
#include "tools/cli/command_line.h"

namespace braid::cli {

int MainOnModel(int argc, char** argv) {
  namespace model = cuda::model;
  const int status = Main(argc, argv, Gpus::kModelled);

  // A session whose capture fails goes on without it, so right results do not show that it worked.
  if (const int64_t begun = model::Calls("cudaStreamBeginCapture"); begun > 0) {
    std::cerr << "CUDA model: " << model::Calls("cudaGraphLaunch") << " graph launches, "
              << begun - model::Calls("cudaGraphInstantiate") << " failed captures\n";
  }
  std::vector<std::string> broken = model::TakeViolations();
  if (const int64_t live = model::LiveObjects(); live > 0) {
    broken.push_back("objects never released: " + std::to_string(live));
  }
  for (const std::string& rule : broken) std::cerr << "CUDA model: broken rule: " << rule << "\n";
  return broken.empty() ? status : 1;
}

}  // namespace braid::cli
