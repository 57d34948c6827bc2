#!/usr/bin/env bash
# Usage: pack.sh ARCHIVE PREFIX ZIP_PREFIX NAME=FILE...
# Packs each FILE as braid/NAME, with the libraries that Braid loads from the two environments.
set -euo pipefail
source tools/build/packing.sh
patchelf=$prefix/bin/patchelf

own=()
for entry in "${@:4}"; do
  name=${entry%%=*} file=${entry#*=}
  install -D -m 644 "$file" "$tree/$name"
  [[ $name == bin/* || $name == *.so ]] || continue
  own+=("$tree/$name")
  [[ $name == lib/libbraid_*mpi.so ]] || copy_libraries "$file"
done
binutil strip --strip-unneeded "${own[@]}"

# The MPI modules use the host's MPI, whose name varies. Braid loads that first.
for file in "$tree"/lib/libbraid_*mpi.so; do
  "$patchelf" --remove-needed "$("$patchelf" --print-needed "$file" | grep '^libmpi\.')" "$file"
done

# A process has one table of symbols and one of libraries, and the user's program may bring another
# protobuf, abseil or oneDNN. So Braid's get names of their own. Only the C++ runtime is shared.
runtime=("$tree"/lib/libstdc++.so.* "$tree"/lib/libgcc_s.so.*)
private=() renames=()
for file in "$tree"/lib/*.so*; do
  [[ " ${own[*]} ${runtime[*]} " != *" $file "* ]] || continue
  name=${file##*/}
  private+=("$tree/lib/libbraid-${name#lib}")
  renames+=(--replace-needed "$name" "libbraid-${name#lib}")
  mv "$file" "${private[-1]}"
done
defined() {
  binutil nm --dynamic --defined-only --without-symbol-versions --format=just-symbols "$@" |
    LC_ALL=C sort -u
}
LC_ALL=C comm -23 <(defined "${private[@]}") <(defined "${runtime[@]}") |
  awk '!/^(_init|_fini|_end|_edata|__bss_start)$/ { print $1, "braid_" $1 }' >"$tree/symbols"
for file in "${private[@]}"; do
  "$patchelf" --set-soname "${file##*/}" "$file"
done
for file in "${own[@]}" "${private[@]}"; do
  "$patchelf" --rename-dynamic-symbols "$tree/symbols" "$file"
  "$patchelf" "${renames[@]}" "$file"
  search_lib "$file"
done
rm "$tree/symbols"
chmod 755 "$tree"/bin/* "$tree"/lib/*.so*

# The texts of the licences are not installed: they stay where each package was unpacked.
mkdir -p "$tree/share/licenses"
cp -rL "$prefix/share/licenses/gcc" "$tree/share/licenses"
for name in cli11 eigen libabseil libhwy libonnx libprotobuf libzlib miniz nlohmann_json onednn; do
  [[ $name == miniz ]] && home=$zip_prefix || home=$prefix
  unpacked=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$home/conda-meta/$name"-[0-9]*.json)
  cp -rL "$unpacked/info/licenses" "$tree/share/licenses/${name#lib}" ||
    echo "warning: the package lacks the licence of $name, as $unpacked is gone" >&2
done

mkdir "$tree/braid"
mv "$tree"/{bin,include,lib,share} "$tree/braid"
print_tar | gzip --no-name >"$1"
