# shellcheck shell=bash
# Sourced by the scripts that pack archives, whose second and third arguments are the prefixes of
# the C++ environment and of miniz's. They fill $tree, which has bin/ and lib/.

prefix=$2 zip_prefix=$3
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
mkdir "$tree/bin" "$tree/lib"

binutil() { "$prefix/bin/x86_64-conda-linux-gnu-$1" "${@:2}"; }

# copy_libraries FILE copies those that it loads from the environments to lib/. They already search
# their own folder.
copy_libraries() {
  local listing name arrow path
  listing=$(env -u LD_LIBRARY_PATH ldd "$1")
  if [[ $listing == *"not found"* ]]; then
    echo "$1 lacks a library: $listing" >&2
    return 1
  fi
  while read -r name arrow path; do
    [[ $arrow == "=>" && ! -e $tree/lib/$name ]] || continue
    [[ $path == "$prefix"/* || $path == "$zip_prefix"/* ]] || continue
    binutil strip --strip-unneeded -o "$tree/lib/$name" "${path% (*}"
  done <<<"$listing"
}

# search_lib FILE makes a program or library in the tree look in lib/, before LD_LIBRARY_PATH.
search_lib() {
  # shellcheck disable=SC2016
  "$prefix/bin/patchelf" --force-rpath --set-rpath '$ORIGIN/../lib' "$1"
}

# print_tar writes the tree, the same for the same files. It leaves out ".", whose mode would
# replace that of the user's folder.
print_tar() {
  (cd "$tree" && tar --create --sort=name --mtime=2020-01-01Z --owner=0 --group=0 --numeric-owner -- *)
}
