load("//tools/build:cc.bzl", "cc_library")

# The CPU's kernels that move elements by their indices.
cc_library(
    name = "indexing",
    srcs = [
        "embedding_bag.cc",
        "gather.cc",
        "gather_columns.cc",
        "kv_cache.cc",
        "lookup.h",
        "pad.cc",
        "patterns.cc",
        "scatter.cc",
    ],
    hdrs = ["families.h"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/device",
        "//engine/graph",
        "//kernels/cpu:column_copies",
        "//kernels/cpu:common",
        "//kernels/cpu:generic",
        "//kernels/cpu/matmul",
        "//kernels/cpu/simd",
        "//kernels/cpu/simd:indexing",
        "//kernels/generic",
        "//kernels/generic:bodies",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
