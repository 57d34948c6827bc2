load("//tools/build:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "models",
    testonly = True,
    srcs = ["models.cc"],
    hdrs = ["models.h"],
    visibility = [
        "//tests/comm:__pkg__",
        "//tests/processes:__pkg__",
    ],
    deps = [
        "//:braid",
        "//tests/support:helpers",
    ],
)

# Runs on the first device of each back end that the binary has.
cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "gradients_test.cc",
        "steps_test.cc",
    ],
    visibility = ["//tests/cuda:__pkg__"],
    deps = [
        ":models",
        "//:braid",
        "//engine/training/gradients",
        "//tests/onnx:fixtures",
        "//tests/support:helpers",
        "@deps//:absl",
        "@deps//:gtest",
    ],
    alwayslink = True,
)

cc_test(
    name = "gradients_test",
    size = "medium",
    srcs = ["differentiate_test.cc"],
    deps = [
        ":suite",
        "//:braid",
        "//tests/onnx:fixtures",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "trainer_test",
    size = "medium",
    srcs = [
        "call_test.cc",
        "checkpoint_test.cc",
        "tables_test.cc",
        "trainer_test.cc",
        "whole_batch_test.cc",
    ],
    data = ["checkpoint_v1.bin"],
    tags = ["sanitize"],
    deps = [
        ":models",
        "//:braid",
        "//engine/api:graph",
        "//engine/training",
        "//tests/onnx:fixtures",
        "//tests/support:helpers",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

exports_files(
    ["checkpoint_v1.bin"],
    visibility = ["//tests/fuzz:__pkg__"],
)
