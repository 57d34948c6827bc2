load("//tools/build:cc.bzl", "cc_binary", "cc_library", "cc_test")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

cc_library(
    name = "trial",
    testonly = True,
    srcs = ["trial.cc"],
    hdrs = ["trial.h"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        "//:braid",
        "//tools/cli",
        "@cuda//:headers",
    ],
)

# Braid's side of the benchmarks of //tools:gpu_bundle.
cc_binary(
    name = "timer",
    testonly = True,
    srcs = ["timer.cc"],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tools:__pkg__"],
    deps = [
        ":trial",
        "//:braid",
        "//tools/cli",
        "@deps//:absl",
    ],
)

cc_test(
    name = "trial_test",
    size = "small",
    srcs = ["trial_test.cc"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":trial",
        "//:braid",
        "//tests/cuda/model",
        "@deps//:gtest_main",
    ],
)
