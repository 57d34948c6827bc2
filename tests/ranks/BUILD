load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "ranks_test",
    size = "medium",
    srcs = [
        "collectives_test.cc",
        "failures_test.cc",
        "sessions.h",
    ],
    tags = ["sanitize"],
    deps = [
        "//comm:transports",
        "//engine/api:graph",
        "//engine/api:session",
        "//engine/distributed",
        "//engine/plan",
        "//kernels:backends",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)
