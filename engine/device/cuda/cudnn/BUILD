load("@cuda//:config.bzl", "CUDNN_FOUND")
load("//tools/build:cc.bzl", "cc_library")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

package(default_visibility = [
    "//kernels/cuda:__pkg__",
    "//tests:__subpackages__",
])

# Defines InstalledCudnn, whatever the toolkit has.
alias(
    name = "cudnn",
    actual = ":present" if CUDNN_FOUND else ":absent",
)

cc_library(
    name = "present",
    srcs = [
        "api.cc",
        "attention.cc",
        "convolution.cc",
        "descriptor.cc",
        "plan.cc",
    ],
    hdrs = [
        "api.h",
        "descriptor.h",
        "installed.h",
        "plan.h",
    ],
    alone = ["installed.cc"],
    target_compatible_with = CUDA_ONLY if CUDNN_FOUND else ["//tools/build:needs_cuda"],
    deps = [
        "//engine/core",
        "//engine/device/cuda",
        "@cuda//:headers",
    ],
)

cc_library(
    name = "absent",
    srcs = ["absent.cc"],
    hdrs = ["installed.h"],
    target_compatible_with = CUDA_ONLY,
    deps = ["//engine/device/cuda"],
)
