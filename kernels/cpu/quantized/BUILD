load("//tools/build:cc.bzl", "cc_library")

# The CPU's kernels for quantized operators.
cc_library(
    name = "quantized",
    srcs = [
        "depthwise.cc",
        "dynamic_quantizer.h",
        "integer_matmul.cc",
        "integer_panels.cc",
        "integer_panels.h",
        "library_sums.cc",
        "library_sums.h",
        "nbits.cc",
        "quantize.cc",
        "requantization.cc",
        "weights.cc",
    ],
    hdrs = [
        "families.h",
        "requantization.h",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/device",
        "//engine/graph",
        "//engine/ops:operands",
        "//engine/ops:per_tensor",
        "//kernels/cpu:column_copies",
        "//kernels/cpu:common",
        "//kernels/cpu/conv",
        "//kernels/cpu/matmul",
        "//kernels/cpu/onednn",
        "//kernels/cpu/simd",
        "//kernels/cpu/simd:narrow",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
