load("//tools/build:cc.bzl", "cc_library")

# The CPU back end. docs/internals/kernels.md lists its operators.
cc_library(
    name = "cpu",
    srcs = ["backend.cc"],
    hdrs = ["backend.h"],
    visibility = [
        "//kernels:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/device/cpu",
        "//engine/graph",
        "//engine/ops:operands",
        "//engine/ops:pointwise_chain",
        "//kernels/cpu:common",
        "//kernels/cpu:generic",
        "//kernels/cpu/conv",
        "//kernels/cpu/elementwise",
        "//kernels/cpu/generation",
        "//kernels/cpu/grouped",
        "//kernels/cpu/images",
        "//kernels/cpu/indexing",
        "//kernels/cpu/matmul",
        "//kernels/cpu/quantized",
        "//kernels/cpu/recurrent",
        "//kernels/cpu/rows",
        "//kernels/cpu/searching",
        "//kernels/cpu/signal",
        "//kernels/portable",
        "@deps//:absl",
    ],
)

# What the families of kernels share.
cc_library(
    name = "common",
    srcs = [
        "copy.cc",
        "launch.cc",
        "window.cc",
    ],
    hdrs = [
        "copy.h",
        "element.h",
        "folds.h",
        "launch.h",
        "short_copy.h",
        "window.h",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/core:visit_type",
        "//engine/device",
        "//engine/device/cpu",
        "//engine/graph",
        "//kernels/cpu/simd:shuffles",
        "//kernels/portable",
        "@deps//:absl",
    ],
)

# Runs the kernels of kernels/generic.
cc_library(
    name = "generic",
    srcs = ["generic.cc"],
    hdrs = ["generic.h"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//kernels/cpu:common",
        "//kernels/generic",
        "//kernels/portable",
        "@deps//:absl",
    ],
)

cc_library(
    name = "column_copies",
    hdrs = ["column_copies.h"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [":common"],
)
