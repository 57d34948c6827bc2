# Compiled once, and run on the CPU and on CUDA.
cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "decoder.cc",
        "decoder.h",
        "suite.cc",
    ],
    hdrs = ["suite.h"],
    visibility = ["//tests/cuda:__pkg__"],
    deps = [
        "//:braid",
        "//engine/api:graph",
        "//engine/runtime",
        "//tests/support:helpers",
        "@deps//:gtest",
    ],
    alwayslink = True,
)

cc_test(
    name = "cpu_test",
    size = "medium",
    srcs = ["cpu_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":suite",
        "//:braid",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)
