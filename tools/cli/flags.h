// Flags that several commands have, and the ways to declare one. Parsers throw CLI11's errors,
// which all mean bad usage.

#ifndef BRAID_TOOLS_CLI_FLAGS_H_
#define BRAID_TOOLS_CLI_FLAGS_H_

#include <charconv>
#include <functional>
#include <string>
#include <utility>

#include "CLI/CLI.hpp"
#include "tools/cli/options.h"

namespace braid::cli {

// Far above any use, and low enough that a slip of the finger cannot exhaust the machine.
inline constexpr int kMostThreads = 1024;
inline constexpr int kMostTokens = 1 << 20;
inline constexpr int kMostRuns = 10'000'000;

template <class T>
T OrThrow(const std::string& flag, StatusOr<T> result) {
  if (!result.ok()) throw CLI::ValidationError(flag, result.status().message());
  return *std::move(result);
}

template <class T>
T ParseNumber(const std::string& flag, const std::string& text, T least, T most,
              const std::string& expected) {
  T number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error == std::errc() && stop == end && number >= least && number <= most) return number;
  throw CLI::ValidationError(flag, "expected " + expected + ", not \"" + text + "\"");
}

int ParseCount(const std::string& flag, const std::string& text, int most);

using Setter = std::function<void(const std::string&)>;

// Every value reaches its setter as typed, and none may be empty. Targets must outlive `app`.
CLI::Option* Add(CLI::App& app, const std::string& name, const std::string& value_name,
                 const std::string& help, const Setter& set);
CLI::Option* AddRepeated(CLI::App& app, const std::string& name, const std::string& value_name,
                         const std::string& help, const Setter& set);
CLI::Option* AddText(CLI::App& app, const std::string& name, const std::string& value_name,
                     std::string& target, const std::string& help);
void AddCount(CLI::App& app, const std::string& flag, int& target, int most,
              const std::string& help);

// Only a command that `draws` takes a range for a dimension.
void AddInputFlags(CLI::App& app, InputSources& inputs, bool draws);
void AddSessionFlags(CLI::App& app, SessionOptions& session);
// The length and the KV cache, and then what a request has beside its length.
void AddGeneratorFlags(CLI::App& app, GenerationOptions& generation);
void AddRequestFlags(CLI::App& app, GenerationOptions& generation);
void AddOutputFlag(CLI::App& app, SessionOptions& session);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_FLAGS_H_
