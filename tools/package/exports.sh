#!/usr/bin/env bash
# Usage: exports.sh SCRIPT PREFIX OBJECT...
# Writes a linker script for the functions of the public headers that the objects define. Those are
# in namespace braid itself, whose inner namespaces are in lower case, or in braid::internal.
set -euo pipefail
symbols=$(
  "$2/bin/x86_64-conda-linux-gnu-nm" --defined-only --extern-only --format=posix "${@:3}" |
    awk '$2 == "T" && $1 ~ /^_ZNK?5braid([0-9]+[A-Z]|ls|8internal)/ && $1 !~ /6engine|3Rep/ { print $1 }' |
    LC_ALL=C sort -u
)
printf 'EXTERN(\n%s\n)\nVERSION {\n{\nglobal:\n%s;\nlocal: *;\n};\n}\n' "$symbols" "${symbols//$'\n'/$';\n'}" >"$1"
