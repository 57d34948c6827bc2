load("//tools/build:cc.bzl", "cc_library")

# The CPU's GroupedMatMul.
cc_library(
    name = "grouped",
    srcs = ["grouped_matmul.cc"],
    hdrs = ["families.h"],
    visibility = ["//kernels/cpu:__pkg__"],
    deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/device",
        "//kernels/cpu:common",
        "//kernels/cpu/simd",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
