load("//tools/build:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "language_model",
    testonly = True,
    srcs = [
        "language_model.cc",
        "traffic.cc",
    ],
    hdrs = [
        "language_model.h",
        "traffic.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//:braid",
        "//tests/support:helpers",
        "@deps//:gtest",
    ],
)

# Compiled once, and run on the CPU and on CUDA.
cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "decoder.cc",
        "generator_test.cc",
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
        ":language_model",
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

cc_test(
    name = "batching_test",
    size = "small",
    srcs = ["batching_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":language_model",
        "//:braid",
        "//engine/api:graph",
        "//engine/execute",
        "//engine/generation",
        "//tests/support:helpers",
        "//tests/support:hostile_device",
        "@deps//:gtest_main",
    ],
)
