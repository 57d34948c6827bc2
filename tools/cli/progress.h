// What the command says on standard error while it works.

#ifndef BRAID_TOOLS_CLI_PROGRESS_H_
#define BRAID_TOOLS_CLI_PROGRESS_H_

#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>

namespace braid::cli {

// A line with the work in hand and its time so far, which goes when this does. It appears only on a
// terminal, and only once the work has taken half a second.
class Progress {
 public:
  explicit Progress(std::string work);

  bool on_terminal() const { return ticker_.joinable(); }
  void Set(std::string work);

 private:
  void Tick(const std::stop_token& stop);

  std::mutex mutex_;
  std::string work_;
  std::jthread ticker_;
};

// Prints "braid: `text`" on a line of its own, in place of any that Progress shows.
void Note(std::string_view text);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_PROGRESS_H_
