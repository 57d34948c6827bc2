load("//tools/build:cuda.bzl", "CUDA_ONLY", "cuda_library")

# The back end on the real CUDA runtime.
cc_library(
    name = "cuda",
    srcs = ["backend.cc"],
    hdrs = ["backend.h"],
    target_compatible_with = CUDA_ONLY,
    visibility = [
        "//kernels:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":entry",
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
        "//kernels/portable:device_code",
        "@cuda//:headers",
    ],
)

cuda_library(
    name = "entry",
    srcs = ["entry.cu"],
    deps = [":bodies"],
)

# Needs FindEntry and a CUDA runtime at link time: :entry brings the real ones, and tests their own.
cc_library(
    name = "launchers",
    srcs = glob(
        [
            "*.cc",
            "*.h",
            "libraries/*",
        ],
        exclude = [
            "backend.*",
            "entry.h",
            "registry.h",
        ],
    ),
    hdrs = ["registry.h"],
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
