"""Builds targets that a build without CUDA skips."""

import subprocess

from tools.paths import BAZEL, ROOT

NO_CUDA = "this build has no CUDA back end"


def build(label: str) -> bool:
    """False in a build without CUDA. Raises CalledProcessError if the target does not build."""
    targets = ("//tools:braid", label)
    subprocess.run([BAZEL, "build", "--skip_incompatible_explicit_targets", *targets], check=True)
    # Whether the target's file exists says nothing: it may be left from another configuration.
    devices = subprocess.check_output([ROOT / "bazel-bin/tools/braid", "devices"], text=True)
    return "was built without" not in devices
