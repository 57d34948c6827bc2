load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "core_test",
    size = "small",
    srcs = [
        "dim_test.cc",
        "tensor_test.cc",
        "whole_file_test.cc",
    ],
    deps = [
        "//engine/core",
        "//engine/core:whole_file",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)
