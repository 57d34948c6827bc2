load("//tools/build:cc.bzl", "cc_library", "cc_test")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

cc_library(
    name = "command",
    testonly = True,
    srcs = ["command.cc"],
    hdrs = ["command.h"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        "//:braid",
        "//tests/cuda/model",
        "//tools/cli:command_line",
    ],
)

cc_library(
    name = "main",
    testonly = True,
    srcs = ["main.cc"],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tests:__pkg__"],
    deps = [":command"],
)

cc_test(
    name = "cli_on_model_test",
    srcs = ["command_test.cc"],
    data = [
        "//tests:braid_on_cuda_model",
        "//tests/cases",
        "//tools:braid",
    ],
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":command",
        "//tests/onnx:fixtures",
        "@cuda//:headers",
        "@deps//:gtest_main",
    ],
)
