#!/usr/bin/env bash
# The bundle's `run` and `run-fp16`. PYTHON names the interpreter that has PyTorch. See --help.
set -euo pipefail
script=$(realpath "${BASH_SOURCE[0]}")
bundle=$(dirname "$script")
module=main
[[ $script != */run-fp16 ]] || module=fp16
export PYTHONPATH=$bundle/python${PYTHONPATH:+:$PYTHONPATH}
exec "${PYTHON:-python3}" -B -u -m "braid_tools.gpu_bundle.$module" --bundle "$bundle" "$@"
