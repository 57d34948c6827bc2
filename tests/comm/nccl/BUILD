load("@cuda//:config.bzl", "NCCL_FOUND")
load("//tools/build:cc.bzl", "cc_library", "cc_test")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

NCCL_ONLY = CUDA_ONLY if NCCL_FOUND else ["//tools/build:needs_cuda"]

# Compiled once, and linked with the model or with the real libraries.
cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "gpus.cc",
        "nccl_test.cc",
        "session_test.cc",
    ],
    hdrs = [
        "gpus.h",
        "sessions.h",
    ],
    target_compatible_with = NCCL_ONLY,
    deps = [
        "//:braid",
        "//comm/nccl",
        "//engine/device/cuda",
        "//kernels/cuda",
        "//tests/comm:suite",
        "//tests/ranks:models",
        "//tests/support:helpers",
    ],
    alwayslink = True,
)

cc_library(
    name = "on_gpu",
    testonly = True,
    srcs = ["on_gpu.cc"],
    target_compatible_with = NCCL_ONLY,
    visibility = ["//tests/cuda:__pkg__"],
    deps = [":suite"],
    alwayslink = True,
)

cc_test(
    name = "model_test",
    srcs = [
        "on_model_session_test.cc",
        "on_model_test.cc",
    ],
    target_compatible_with = NCCL_ONLY,
    deps = [
        ":suite",
        "//engine/plan",
        "//tests/cuda/model",
        "@deps//:gtest_main",
    ],
)
