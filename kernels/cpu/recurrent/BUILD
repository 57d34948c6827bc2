load("//tools/build:cc.bzl", "cc_library")

# The CPU's recurrent layers.
cc_library(
    name = "recurrent",
    srcs = [
        "levels.cc",
        "levels.h",
        "recurrent.cc",
    ],
    hdrs = ["families.h"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//kernels/cpu:common",
        "//kernels/cpu:generic",
        "//kernels/cpu/matmul",
        "//kernels/cpu/simd",
        "//kernels/cpu/simd:generic",
        "//kernels/generic",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
