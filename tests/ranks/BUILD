load("//tools/build:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "models",
    testonly = True,
    hdrs = ["models.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//:braid",
        "//tests/support:helpers",
        "@deps//:gtest",
    ],
)

cc_test(
    name = "ranks_test",
    size = "medium",
    srcs = [
        "collectives_test.cc",
        "failures_test.cc",
        "programs_test.cc",
        "sessions.h",
    ],
    tags = ["sanitize"],
    deps = [
        ":models",
        "//comm:transports",
        "//engine/api:graph",
        "//engine/api:session",
        "//engine/distributed",
        "//engine/plan",
        "//kernels:backends",
        "//tests/processes:support",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)
