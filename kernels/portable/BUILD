load("//tools/build:cc.bzl", "cc_library")

# What the back ends share: functors, index arithmetic and the matmul lowering.
cc_library(
    name = "portable",
    srcs = [
        "layout.cc",
        "matmul.cc",
    ],
    hdrs = [
        "dispatch.h",
        "layout.h",
        "matmul.h",
    ],
    visibility = [
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":device_code",
        "//engine/core",
        "//engine/core:visit_type",
        "//engine/graph",
    ],
)

# Fused kernels are compiled from their text.
exports_files(
    [
        "functors.h",
        "scalar.h",
    ],
    visibility = ["//kernels/cuda/fusion:__pkg__"],
)

# The part that a GPU runs. Keep the rest of the engine out, so that a change there does not rerun nvcc.
cc_library(
    name = "device_code",
    hdrs = [
        "functors.h",
        "index.h",
        "operand.h",
        "scalar.h",
        "window.h",
    ],
    visibility = ["//kernels:__subpackages__"],
    deps = ["//engine/core:half"],
)

cc_library(
    name = "attention",
    hdrs = ["attention.h"],
    visibility = ["//kernels:__subpackages__"],
    deps = [":device_code"],
)

cc_library(
    name = "generation",
    hdrs = ["generation.h"],
    visibility = ["//kernels:__subpackages__"],
    deps = [":device_code"],
)
