load("//tools/build:cc.bzl", "cc_library")

# The CPU's kernels for a generator's step.
cc_library(
    name = "generation",
    srcs = [
        "paged_attention.cc",
        "paged_cache.h",
        "sample_tokens.cc",
        "write_kv_blocks.cc",
    ],
    hdrs = ["families.h"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//engine/ops:operands",
        "//kernels/cpu:common",
        "//kernels/cpu/simd",
        "//kernels/cpu/simd:indexing",
        "//kernels/cpu/simd:online_softmax",
        "//kernels/portable",
        "//kernels/portable:generation",
    ],
)
