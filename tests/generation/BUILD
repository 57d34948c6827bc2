load("//tools/build:cc.bzl", "cc_library", "cc_test")

# Compiled once, and run on the CPU and on CUDA.
cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "decoder.cc",
        "group_query_test.cc",
        "porter.h",
        "suite.cc",
    ],
    hdrs = [
        "decoder.h",
        "suite.h",
    ],
    visibility = ["//tests/cuda:__pkg__"],
    deps = [
        "//:braid",
        "//engine/api:graph",
        "//engine/session",
        "//tests/support:helpers",
        "@deps//:gtest",
    ],
    alwayslink = True,
)

cc_test(
    name = "cpu_test",
    size = "medium",
    srcs = [
        "cpu_test.cc",
        "new_shapes_test.cc",
    ],
    tags = ["sanitize"],
    deps = [
        ":suite",
        "//:braid",
        "//engine/api:graph",
        "//engine/plan:planner",
        "//engine/plan:verifier",
        "//engine/session",
        "//tests/support:helpers",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
