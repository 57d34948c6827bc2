// check_inference FOLDER...: prints a verdict for each, as `braid check` does.

#include <filesystem>
#include <iostream>
#include <span>

#include "tests/inference/property.h"

int main(int argc, char** argv) {
  bool failed = false;
  for (const std::filesystem::path folder : std::span(argv, argc).subspan(1)) {
    const absl::Status status = braid::test::CheckInference(folder).status();
    failed |= !status.ok();
    std::cout << (status.ok() ? "PASS " : "FAIL ") << folder.filename().string()
              << (status.ok() ? "" : ": ") << status.message() << "\n";
  }
  return failed ? 1 : 0;
}
