#!/bin/sh
# Usage: embed.sh HEADER...
# Prints a C++ source that defines Prelude() as the headers' text. Each header must come after those
# that it includes, because their #include lines are dropped.
set -eu
printf '#include "kernels/cuda/fusion/source.h"\n\n'
printf 'std::string_view braid::cuda::fusion::Prelude() {\n  return R"prelude('
sed '/^#include "/d' "$@"
printf ')prelude";\n}\n'
