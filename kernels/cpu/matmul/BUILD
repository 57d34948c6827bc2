load("//tools/build:cc.bzl", "cc_library")

# The CPU's matmuls and attention.
cc_library(
    name = "matmul",
    srcs = [
        "attention.cc",
        "library_matmul.cc",
        "matmul.cc",
        "panels.cc",
        "tiled_matmul.cc",
    ],
    hdrs = [
        "families.h",
        "matmul.h",
        "panels.h",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/device",
        "//engine/graph",
        "//kernels/cpu:common",
        "//kernels/cpu/elementwise",
        "//kernels/cpu/onednn",
        "//kernels/cpu/simd",
        "//kernels/cpu/simd:wide_tile",
        "//kernels/portable",
        "//kernels/portable:attention",
        "@deps//:absl",
    ],
)
