load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "parallel_test",
    size = "medium",
    srcs = [
        "lockstep.cc",
        "lockstep.h",
        "models.cc",
        "models.h",
        "parallel_test.cc",
    ],
    deps = [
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
