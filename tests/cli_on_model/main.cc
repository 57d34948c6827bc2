#include "tests/cli_on_model/command.h"

int main(int argc, char** argv) { return braid::cli::MainOnModel(argc, argv); }
