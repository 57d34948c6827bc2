load("//tools/build:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "models",
    testonly = True,
    srcs = ["models.cc"],
    hdrs = ["models.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//engine/api:graph",
        "//tests/support:helpers",
        "@deps//:absl",
    ],
)

cc_test(
    name = "parallel_test",
    size = "medium",
    srcs = [
        "lockstep.cc",
        "lockstep.h",
        "parallel_test.cc",
    ],
    deps = [
        ":models",
        "//engine/api:graph",
        "//engine/compile",
        "//engine/ops",
        "//engine/ops:pointwise_chain",
        "//engine/passes",
        "//engine/passes/partition",
        "//engine/session",
        "//kernels:backends",
        "//tests/support:helpers",
        "//tests/support:random_graph",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
