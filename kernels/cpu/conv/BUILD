load("//tools/build:cc.bzl", "cc_library")

# The CPU's convolutions.
cc_library(
    name = "conv",
    srcs = [
        "conv.cc",
        "depthwise.cc",
        "direct_conv.cc",
        "gathered_conv.cc",
        "library_conv.cc",
        "separable_conv.cc",
        "shifted_conv.cc",
        "winograd_conv.cc",
    ],
    hdrs = [
        "conv.h",
        "depthwise.h",
        "families.h",
        "window_gatherer.h",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/device",
        "//engine/graph",
        "//engine/ops:operands",
        "//kernels/cpu:common",
        "//kernels/cpu/elementwise",
        "//kernels/cpu/matmul",
        "//kernels/cpu/onednn",
        "//kernels/cpu/simd",
        "//kernels/cpu/simd:depthwise",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
