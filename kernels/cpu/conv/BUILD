load("//tools/build:cc.bzl", "cc_library")

# The CPU's convolutions.
cc_library(
    name = "conv",
    srcs = [
        "conv.cc",
        "gathered_conv.cc",
        "library_conv.cc",
        "winograd_conv.cc",
    ],
    hdrs = [
        "conv.h",
        "families.h",
        "window_gatherer.h",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//kernels/cpu:common",
        "//kernels/cpu/matmul",
        "//kernels/cpu/onednn",
        "//kernels/cpu/simd",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
