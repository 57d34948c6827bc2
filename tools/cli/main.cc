#include "tools/cli/command_line.h"

int main(int argc, char** argv) { return braid::cli::Main(argc, argv, braid::cli::Gpus::kReal); }
