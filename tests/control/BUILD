load("//tools/build:cc.bzl", "cc_library", "cc_test")

# Control flow, sizes that data settles, ending a run early, and operators of the user's.

# Runs on the first device of each back end that the binary has.
cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "blocks_test.cc",
        "flow_fixture.h",
        "flow_test.cc",
        "sizes_test.cc",
    ],
    visibility = ["//tests/cuda:__pkg__"],
    deps = [
        "//:braid",
        "//tests/support:helpers",
        "@deps//:gtest",
        "@deps//:json",
    ],
    alwayslink = True,
)

cc_test(
    name = "control_test",
    size = "small",
    srcs = [
        "custom_test.cc",
        "onnx_test.cc",
    ],
    tags = ["sanitize"],
    deps = [
        ":suite",
        "//:braid",
        "//tests/onnx:fixtures",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)
