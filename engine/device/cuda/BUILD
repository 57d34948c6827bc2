load("//tools/build:cc.bzl", "cc_library")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

# Needs a CUDA runtime at link time: //kernels/cuda brings the real one, and tests a stand-in.
cc_library(
    name = "cuda",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["//engine/core:fork"],
    linkopts = ["-ldl"],
    target_compatible_with = CUDA_ONLY,
    visibility = [
        ":__subpackages__",
        "//comm/nccl:__pkg__",
        "//kernels/cuda:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/device",
        "@cuda//:headers",
        "@deps//:absl",
    ],
)
