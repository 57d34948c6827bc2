load("//tools/build:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "fixtures",
    testonly = True,
    srcs = ["fixtures.cc"],
    hdrs = ["fixtures.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//engine/onnx",
        "@deps//:gtest",
        "@deps//:onnx",
    ],
)

cc_test(
    name = "onnx_test",
    size = "small",
    srcs = [
        "deferred_test.cc",
        "first_output.cc",
        "first_output.h",
        "model_test.cc",
        "operators_test.cc",
        "opsets_test.cc",
        "tensor_test.cc",
    ],
    deps = [
        ":fixtures",
        "//:braid",
        "//engine/core:deferred",
        "@deps//:gtest_main",
        "@deps//:onnx",
    ],
)
