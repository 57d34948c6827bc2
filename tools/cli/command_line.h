#ifndef BRAID_TOOLS_CLI_COMMAND_LINE_H_
#define BRAID_TOOLS_CLI_COMMAND_LINE_H_

namespace braid::cli {

// What the program has linked behind cuda:N. The command says so of modelled ones, and never times
// them.
enum class Gpus { kReal, kModelled };

// The whole `braid` command. Returns its exit status, with every session destroyed.
int Main(int argc, char** argv, Gpus gpus);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_COMMAND_LINE_H_
