load("//tools/build:cuda.bzl", "CUDA_ONLY")

# Defines the CUDA runtime's symbols, so it cannot share a binary with //kernels/cuda or //:braid.
cc_library(
    name = "model",
    testonly = True,
    srcs = [
        "cublas.cc",
        "entry.cc",
        "machine.cc",
        "machine.h",
        "runtime.cc",
    ],
    hdrs = ["model.h"],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//engine/device",
        "//engine/device/cuda",
        "//kernels/cuda:bodies",
        "//kernels/cuda:launchers",
        "@cuda//:headers",
        "@deps//:absl",
    ],
)
