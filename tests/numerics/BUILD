load("//tools/build:cc.bzl", "cc_library", "cc_test")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

# Values at the edges of their types, through whole sessions. Compiled once, and run on each back end.
cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "float16_test.cc",
        "float_mode_test.cc",
        "infinities_test.cc",
        "integers_test.cc",
        "support.cc",
        "support.h",
    ],
    deps = [
        "//:braid",
        "//tests/conformance:harness",
        "//tests/support:helpers",
        "@deps//:absl",
        "@deps//:gtest",
    ],
    alwayslink = True,
)

cc_test(
    name = "cpu_test",
    size = "small",
    tags = ["asan"],
    deps = [
        ":suite",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "cuda_model_test",
    size = "medium",
    env = {"BRAID_TEST_DEVICE": "cuda"},
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":suite",
        "//tests/cuda/model",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "half_test",
    size = "small",
    srcs = ["half_test.cc"],
    deps = [
        "//engine/core:visit_type",
        "@deps//:gtest_main",
    ],
)
