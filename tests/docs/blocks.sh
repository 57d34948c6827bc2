#!/usr/bin/env bash
# Usage: blocks.sh PAGE FILE...
# Writes each of the page's C++ blocks to a file. Fails unless there are as many files as blocks.
set -euo pipefail
awk -v list="${*:2}" '
  BEGIN { wanted = split(list, files, " ") }
  /^```$/ { inside = 0 }
  inside && found <= wanted { print > files[found] }
  /^```cpp$/ { inside = 1; ++found }
  END {
    if (found == wanted) exit
    print FILENAME " has " found " C++ blocks, but tests/docs/BUILD names " wanted > "/dev/stderr"
    exit 1
  }' "$1"
