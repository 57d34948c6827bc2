#!/usr/bin/env bash
# The bundle's `run`. PYTHON names the interpreter that has PyTorch. See --help.
set -euo pipefail
bundle=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
export PYTHONPATH=$bundle/python${PYTHONPATH:+:$PYTHONPATH}
exec "${PYTHON:-python3}" -B -u -m braid_bundle.main --bundle "$bundle" "$@"
