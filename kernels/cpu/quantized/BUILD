load("//tools/build:cc.bzl", "cc_library")

# The CPU's kernels for quantized operators.
cc_library(
    name = "quantized",
    srcs = [
        "depthwise.cc",
        "integer_matmul.cc",
        "nbits.cc",
        "quantize.cc",
        "requantization.cc",
    ],
    hdrs = [
        "families.h",
        "requantization.h",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//engine/ops:operands",
        "//engine/ops:per_tensor",
        "//kernels/cpu:common",
        "//kernels/cpu/conv",
        "//kernels/cpu/matmul",
        "//kernels/cpu/simd",
        "//kernels/cpu/simd:narrow",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
