#!/usr/bin/env bash
# Usage: pack.sh ARCHIVE PREFIX ZIP_PREFIX NAME=FILE...
# Packs each FILE as NAME. Those named bin/* are made relocatable: the libraries that they load from
# the two environments go to lib/, and they look for them there.
set -euo pipefail
source tools/build/packing.sh

for entry in "${@:4}"; do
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
