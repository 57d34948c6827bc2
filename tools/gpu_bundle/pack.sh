#!/usr/bin/env bash
# Usage: pack.sh ARCHIVE PREFIX NAME=FILE...
# Packs each FILE as NAME. Those named bin/* are made relocatable: the libraries that they load from
# the C++ environment at PREFIX go to lib/, and they look for them there.
set -euo pipefail
source tools/build/packing.sh

for entry in "${@:3}"; do
  name=${entry%%=*} file=${entry#*=}
  case $name in
    bin/*)
      copy_libraries "$file"
      install -m 755 "$file" "$tree/$name"
      search_lib "$tree/$name"
      ;;
    run | run-fp16) install -m 755 "$file" "$tree/$name" ;;
    *) install -D -m 644 "$file" "$tree/$name" ;;
  esac
done

# Higher levels of xz take minutes.
print_tar | xz -1 >"$1"
