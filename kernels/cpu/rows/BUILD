load("//tools/build:cc.bzl", "cc_library")

# The CPU's kernels that reduce or normalize along axes.
cc_library(
    name = "rows",
    srcs = [
        "gradient.cc",
        "group_norm.cc",
        "half_rows.h",
        "layer_norm.cc",
        "reduce.cc",
        "rotary.cc",
        "softmax.cc",
        "softmax_columns.cc",
    ],
    hdrs = ["families.h"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//kernels/cpu:common",
        "//kernels/cpu:generic",
        "//kernels/cpu/simd",
        "//kernels/cpu/simd:byte_sums",
        "//kernels/cpu/simd:columns",
        "//kernels/generic",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
