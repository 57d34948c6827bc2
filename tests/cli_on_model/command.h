#ifndef BRAID_TESTS_CLI_ON_MODEL_COMMAND_H_
#define BRAID_TESTS_CLI_ON_MODEL_COMMAND_H_

namespace braid::cli {

// The `braid` command on the host model of CUDA. It then prints on standard error what was
// captured, if anything, and each rule of the model that was broken. Any such rule, or an object
// never released, makes the exit status 1.
int MainOnModel(int argc, char** argv);

}  // namespace braid::cli

#endif  // BRAID_TESTS_CLI_ON_MODEL_COMMAND_H_
