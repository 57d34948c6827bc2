load("@cuda//:config.bzl", "NCCL_FOUND")
load("//tools/build:cc.bzl", "cc_library")
load("//tools/build:cuda.bzl", "CUDA_ONLY", "if_cuda")

package(default_visibility = [
    "//comm:__pkg__",
    "//tests:__subpackages__",
])

# Defines ConnectGpus, whatever the build has.
alias(
    name = "nccl",
    actual = if_cuda(
        ":present",
        ":absent",
    ) if NCCL_FOUND else ":absent",
)

cc_library(
    name = "agreement",
    srcs = ["agreement.cc"],
    hdrs = ["agreement.h"],
    deps = [
        "//engine/core",
        "//engine/device",
    ],
)

# A test double that comes first on the linker's command line replaces installed.cc.
cc_library(
    name = "present",
    srcs = [
        "calls.cc",
        "calls.h",
        "connect.cc",
        "group.cc",
        "group.h",
        "pause.h",
        "rank.cc",
        "rank.h",
        "release.cc",
        "release.h",
        "staged_reduction.cc",
        "staged_reduction.h",
        "turn.cc",
        "turn.h",
    ],
    hdrs = [
        "api.h",
        "connect.h",
        "nccl_transport.h",
    ],
    alone = ["installed.cc"],
    target_compatible_with = CUDA_ONLY if NCCL_FOUND else ["//tools/build:needs_cuda"],
    deps = [
        ":agreement",
        "//comm/host",
        "//engine/core",
        "//engine/device",
        "//engine/device/cuda",
        "@cuda//:cudart",
    ],
)

cc_library(
    name = "absent",
    srcs = ["absent.cc"],
    hdrs = ["nccl_transport.h"],
    deps = [
        ":agreement",
        "//engine/device",
    ],
)
