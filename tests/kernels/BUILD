load("//tools/build:cc.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "samples",
    testonly = True,
    srcs = ["samples.cc"],
    hdrs = ["samples.h"],
    deps = [
        "//engine/ops:pointwise_chain",
        "//tests/conformance:harness",
    ],
)

cc_test(
    name = "kernels_test",
    size = "small",
    srcs = [
        "cpu_test.cc",
        "portable_test.cc",
    ],
    tags = ["sanitize"],
    deps = [
        ":samples",
        "//kernels/cpu",
        "//kernels/cpu/simd",
        "//kernels/portable",
        "@deps//:gtest_main",
        "@deps//:hwy",
    ],
)

cc_test(
    name = "allocation_test",
    size = "small",
    srcs = ["allocation_test.cc"],
    deps = [
        ":samples",
        "//kernels/cpu",
        "@deps//:gtest_main",
    ],
)

cc_binary(
    name = "benchmark",
    testonly = True,
    srcs = ["benchmark.cc"],
    deps = [
        ":samples",
        "//kernels/cpu",
        "//kernels/cpu/onednn",
        "@deps//:absl",
    ],
)
