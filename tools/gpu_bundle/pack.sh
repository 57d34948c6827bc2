#!/usr/bin/env bash
# Usage: pack.sh ARCHIVE PREFIX NAME=FILE...
# Packs each FILE as NAME. Those named bin/* are made relocatable: the libraries that they load from
# the C++ environment at PREFIX go to lib/, and they look for them there.
set -euo pipefail
archive=$1 prefix=$2
strip=$prefix/bin/x86_64-conda-linux-gnu-strip
readelf=$prefix/bin/x86_64-conda-linux-gnu-readelf
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
mkdir "$tree/bin" "$tree/lib"

fail() {
  echo "pack.sh: $*" >&2
  exit 1
}

copy_libraries() {
  local listing name arrow path
  listing=$(env -u LD_LIBRARY_PATH ldd "$1")
  [[ $listing != *"not found"* ]] || fail "$1 lacks a library: $listing"
  while read -r name arrow path; do
    [[ $arrow == "=>" && $path == "$prefix"/* && ! -e $tree/lib/$name ]] || continue
    "$strip" --strip-unneeded -o "$tree/lib/$name" "${path% (*}"
  done <<<"$listing"
}

# Overwrites the search path where it lies, which works because the new one is shorter. The
# environment's own libraries already search $ORIGIN.
relocate() {
  # shellcheck disable=SC2016
  local new='$ORIGIN/../lib' old offset
  old=$("$readelf" --dynamic "$1" | sed -n 's/.*(R\(UN\)\?PATH).*\[\(.*\)\]$/\2/p')
  offset=$(LC_ALL=C grep --text --byte-offset --only-matching --fixed-strings -e "$old" "$1")
  [[ $offset != *$'\n'* && ${#old} -ge ${#new} ]] || fail "cannot replace the search path of $1"
  { printf %s "$new" && head -c $((${#old} - ${#new})) /dev/zero; } |
    dd of="$1" bs=1 seek="${offset%%:*}" conv=notrunc status=none
}

for entry in "${@:3}"; do
  name=${entry%%=*} file=${entry#*=}
  case $name in
    bin/*)
      copy_libraries "$file"
      install -m 755 "$file" "$tree/$name"
      relocate "$tree/$name"
      ;;
    run | run-fp16) install -m 755 "$file" "$tree/$name" ;;
    *) install -D -m 644 "$file" "$tree/$name" ;;
  esac
done

# Without ".", whose mode would replace that of the user's folder. Higher levels of xz take minutes.
(cd "$tree" && tar --create --sort=name --mtime=2020-01-01Z --owner=0 --group=0 --numeric-owner -- *) |
  xz -1 >"$archive"
