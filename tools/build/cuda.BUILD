# The BUILD file of @cuda. Without a toolkit the targets exist, but are incompatible.

load("@//tools/build:cuda.bzl", "CUDA_ONLY")

package(default_visibility = [
    "@//comm/nccl:__pkg__",
    "@//engine/device/cuda:__subpackages__",
    "@//kernels/cuda:__subpackages__",
    "@//tests:__subpackages__",
])

exports_files(["version.txt"])

cc_library(
    name = "headers",
    includes = [
        "include",
        "include/cccl",
    ],
    target_compatible_with = CUDA_ONLY,
    textual_hdrs = glob(
        ["include/**"],
        allow_empty = True,
    ),
)

# Static, so that the binary starts on a machine with no CUDA libraries.
cc_library(
    name = "cudart",
    srcs = glob(
        ["lib/*.a"],
        allow_empty = True,
    ),
    linkopts = [
        "-ldl",
        "-lrt",
    ],
    target_compatible_with = CUDA_ONLY,
    deps = [":headers"],
)
