#include "tools/cli/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/core/printable.h"
#include "tools/cli/timing.h"

namespace braid::cli {
namespace {

constexpr char kClearLine[] = "\r\033[K";

bool IsTerminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

// A line that wraps cannot be rewritten.
int UsableColumns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

}  // namespace

Progress::Progress(std::string work) : work_(std::move(work)) {
  if (IsTerminal()) ticker_ = std::jthread([this](const std::stop_token& stop) { Tick(stop); });
}

void Progress::Set(std::string work) {
  const std::scoped_lock lock(mutex_);
  work_ = std::move(work);
}

void Progress::Tick(const std::stop_token& stop) {
  const Stopwatch watch;
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  bool shown = false;
  while (!never.wait_for(lock, stop, std::chrono::milliseconds(500),
                         [&] { return stop.stop_requested(); })) {
    absl::FPrintF(stderr, "%s%.*s", kClearLine, UsableColumns(),
                  absl::StrFormat("[%.1f s] %s", watch.ms() / 1000, engine::Printable(work_)));
    shown = true;
  }
  if (shown) std::fputs(kClearLine, stderr);
}

void Note(std::string_view text) {
  absl::FPrintF(stderr, "%sbraid: %s\n", IsTerminal() ? kClearLine : "",
                engine::PrintableLines(text));
}

}  // namespace braid::cli
