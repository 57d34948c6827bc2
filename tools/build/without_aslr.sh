#!/usr/bin/env bash
# Runs a command without address randomization. GCC 14's sanitizers reserve fixed address ranges,
# and fail to start on kernels that randomize 32 bits. Containers may forbid the switch.
if setarch --addr-no-randomize true 2>/dev/null; then
  exec setarch --addr-no-randomize "$@"
fi
exec "$@"
