load("//tools/build:cc.bzl", "cc_library")
load("//tools/build:cuda.bzl", "CUDA_ONLY", "cuda_library")

# The back end on the real CUDA runtime.
cc_library(
    name = "cuda",
    srcs = ["backend.cc"],
    hdrs = ["backend.h"],
    implementation_deps = [":eigen_kernels"],
    target_compatible_with = CUDA_ONLY,
    visibility = [
        "//kernels:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":entry",
        ":generic_entry",
        ":launchers",
        "//engine/device",
        "//engine/device/cuda/cudnn",
    ],
)

# Keep the engine and abseil out of this, so that a change to them does not run nvcc again.
cc_library(
    name = "bodies",
    hdrs = glob(["bodies/*.h"]) + ["entry.h"],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//kernels/portable:attention",
        "//kernels/portable:device_code",
        "//kernels/portable:generation",
        "@cuda//:headers",
    ],
)

cuda_library(
    name = "entry",
    srcs = ["entry.cu"],
    deps = [":bodies"],
)

cc_library(
    name = "item_bodies",
    hdrs = ["generic/entry.h"],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":bodies",
        "//kernels/generic:bodies",
    ],
)

cuda_library(
    name = "generic_entry",
    srcs = ["generic/entry.cu"],
    deps = [":item_bodies"],
)

cc_library(
    name = "eigen_expressions",
    hdrs = [
        "eigen/enqueue.h",
        "eigen/expressions.h",
        "eigen/tensor.h",
    ],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":bodies",
        "@deps//:eigen",
    ],
)

cuda_library(
    name = "eigen_kernels",
    srcs = ["eigen/enqueue.cu"],
    # Eigen marks the constructor of a binary operator's evaluator for the device too, but not that
    # of a reduction's, which it calls. Evaluators are only ever constructed on the host.
    copts = ["-diag-suppress=20014"],
    deps = [":eigen_expressions"],
)

# Needs FindEntry, FindGenericEntry, Enqueue and a CUDA runtime at link time: :entry, :generic_entry and
# :eigen_kernels bring the real ones, and tests their own.
cc_library(
    name = "launchers",
    srcs = glob(
        [
            "*.cc",
            "*.h",
            "attention/*",
            "eigen/*.cc",
            "generic/launcher.*",
            "libraries/*",
            "quantized/*",
        ],
        exclude = [
            "backend.*",
            "entry.h",
            "registry.h",
        ],
    ),
    hdrs = [
        "eigen/stream.h",
        "registry.h",
    ],
    implementation_deps = [
        ":eigen_expressions",
        ":item_bodies",
        "//engine/core:first_real",
        "//engine/ops:operands",
        "//engine/ops:per_tensor",
        "//kernels/generic",
    ],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":bodies",
        "//engine/core",
        "//engine/device",
        "//engine/device/cuda",
        "//kernels/cuda/fusion",
        "//kernels/portable",
    ],
)
