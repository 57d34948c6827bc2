# shellcheck shell=bash
# Sourced by every entry point. Sets BRAID_ROOT and BRAID_CACHE, and defines braid_env,
# braid_python and braid_python_of.

BRAID_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
BRAID_CACHE=$(realpath -m "${BRAID_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/braid}")
export BRAID_ROOT BRAID_CACHE

# Prints the conda-compatible installer to use. The variables cover installations that put only a
# shell function on the user's PATH.
braid_installer() {
  local candidate
  for candidate in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    type -P "$candidate" && return
  done
  cat >&2 <<'MESSAGE'
Braid installs its compiler and libraries with micromamba, mamba or conda, and none is on PATH.
micromamba is a single file and needs no root access. Install it as described at
  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
then run this command again.
MESSAGE
  return 1
}

# braid_install_wheels PREFIX SPEC... installs a file's `pip:` lines from the index that pip is set up
# to use. No dependency comes with them, so that nothing unpinned or unwanted is installed.
braid_install_wheels() {
  (($# == 1)) || "$1/bin/python" -I -m pip install --no-deps --no-compile --only-binary=:all: "${@:2}"
}

# braid_install SPEC_FILE PREFIX. Conda prefixes cannot be moved into place, so a stamp written last
# marks a complete one. The lock is shared by all environments, as is their package cache.
braid_install() (
  local file=$1 prefix=$2 installer specs wheels
  installer=$(braid_installer) || exit
  mkdir -p "$BRAID_CACHE/envs" || exit
  exec 9>"$BRAID_CACHE/envs/lock" || exit
  flock --nonblock 9 || {
    echo "Waiting for another installation into $BRAID_CACHE"
    flock 9
  } || exit
  [[ -e $prefix/.complete ]] && exit

  echo "Installing ${file#"$BRAID_ROOT/"} into $prefix (first use only)"
  mapfile -t specs < <(grep -Ev '^(#|pip:|$)' "$file")
  mapfile -t wheels < <(sed -n 's/^pip://p' "$file")
  rm -rf "$prefix"
  if ! {
    MAMBA_ROOT_PREFIX=$BRAID_CACHE/mamba "$installer" create --yes --quiet --prefix "$prefix" \
      --override-channels --channel conda-forge "${specs[@]}" &&
      braid_install_wheels "$prefix" "${wheels[@]}"
  } >"$prefix.log" 2>&1 </dev/null; then
    cat "$prefix.log"
    echo "Could not install $file. Run the command again to retry."
    exit 1
  fi
  touch "$prefix/.complete"
)

# braid_env NAME prints the prefix that holds envs/NAME.txt, and installs it on first use.
braid_env() {
  local file=$BRAID_ROOT/tools/build/envs/$1.txt hash prefix
  hash=$(sha256sum <"$file") || return
  prefix=$BRAID_CACHE/envs/$1-${hash:0:12}
  [[ -e $prefix/.complete ]] || braid_install "$file" "$prefix" >&2 || return
  echo "$prefix"
}

# braid_python MODULE ARG... runs a module in the pinned Python, apart from the user's packages.
braid_python() { braid_python_of python "$@"; }

# braid_python_of NAME MODULE ARG... does so in the Python of envs/NAME.txt.
braid_python_of() {
  local prefix
  prefix=$(braid_env "$1") || return
  shift
  env -u PYTHONHOME PYTHONPATH="$BRAID_ROOT" PYTHONSAFEPATH=1 PYTHONNOUSERSITE=1 \
    PYTHONPYCACHEPREFIX="$BRAID_CACHE/pycache" "$prefix/bin/python" -u -m "$@"
}
