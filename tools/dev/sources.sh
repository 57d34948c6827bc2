# shellcheck shell=bash
# Sourced by tools/format and tools/lint, after tools/build/env.sh.

# select_sources [PATH...] enters the checkout's root and sorts the files under the paths (default:
# all that git does not ignore) into the arrays cpp, starlark, shell and python.
select_sources() {
  local path file paths=()
  for path in "$@"; do
    if [[ ! -e $path || $(realpath "$path")/ != "$BRAID_ROOT"/* ]]; then
      echo "$path: no such file or directory in this checkout" >&2
      return 2
    fi
    paths+=("$(realpath "$path")")
  done
  cd "$BRAID_ROOT" || return
  # Fails outside a git checkout, where the loop below would quietly find nothing.
  git rev-parse --git-dir >/dev/null || return

  cpp=() starlark=() shell=() python=()
  while IFS= read -r -d '' file; do
    [[ -f $file ]] || continue
    case ${file##*/} in
      *.h | *.cc | *.cu | *.cuh) cpp+=("$file") ;;
      BUILD | WORKSPACE | *.BUILD | *.bazel | *.bzl) starlark+=("$file") ;;
      *.py) python+=("$file") ;;
      *.sh) shell+=("$file") ;;
      *) if [[ -x $file ]] && grep -qs '^#!.*bash' "$file"; then shell+=("$file"); fi ;;
    esac
  done < <(git ls-files -z --cached --others --exclude-standard -- "${paths[@]}")
}
