load("//tools/build:cc.bzl", "cc_library")

# The CPU's kernels that search, sort, scan and draw.
cc_library(
    name = "searching",
    srcs = [
        "cumulative.cc",
        "draws.cc",
        "extremes.cc",
        "grams.cc",
        "selections.cc",
    ],
    hdrs = ["families.h"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//kernels/cpu:common",
        "//kernels/cpu:generic",
        "//kernels/cpu/simd:indexing",
        "//kernels/generic",
        "//kernels/generic:bodies",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
