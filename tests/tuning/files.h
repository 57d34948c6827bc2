#ifndef BRAID_TESTS_TUNING_FILES_H_
#define BRAID_TESTS_TUNING_FILES_H_

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "gtest/gtest.h"

namespace braid::test {

// In an empty folder that belongs to the current test.
inline std::string NewPath() {
  const std::filesystem::path folder =
      std::filesystem::path(testing::TempDir()) /
      testing::UnitTest::GetInstance()->current_test_info()->name();
  std::filesystem::remove_all(folder);
  std::filesystem::create_directories(folder);
  return folder / "tuning.json";
}

inline std::string Contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

inline void Put(const std::string& path, const std::string& text) { std::ofstream(path) << text; }

}  // namespace braid::test

#endif  // BRAID_TESTS_TUNING_FILES_H_
