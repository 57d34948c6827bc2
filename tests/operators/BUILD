load("//tools/build:cc.bzl", "cc_library", "cc_test")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

# Checks docs/reference/operators.md, or with --write rewrites it. The host model speaks for CUDA.
cc_test(
    name = "table",
    size = "small",
    srcs = ["table.cc"],
    data = ["//:docs/reference/operators.md"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        "//engine/device",
        "//engine/ops",
        "//engine/ops:details",
        "//kernels/cpu",
        "//kernels/cuda",
        "//tests/cuda/model",
        "//tests/support:has_kernel",
        "@deps//:gtest",
    ],
)

cc_library(
    name = "runner",
    testonly = True,
    srcs = ["runner.cc"],
    hdrs = ["runner.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//:braid",
        "//tests/conformance:harness",
        "//tests/support:helpers",
        "@deps//:gtest",
    ],
)

# Operators through whole sessions. Compiled once, and run on each back end.
cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "attention_test.cc",
        "bad_data_test.cc",
        "exported_forms_test.cc",
        "fourier_test.cc",
        "microsoft_attention_test.cc",
        "microsoft_decoders_test.cc",
        "microsoft_nbits_test.cc",
        "microsoft_quantized_test.cc",
        "naive_attention.h",
        "open_extents_test.cc",
        "resize_test.cc",
        "saved_forms_test.cc",
        "searching_test.cc",
    ],
    deps = [
        ":runner",
        "//:braid",
        "//tests/conformance:harness",
        "//tests/support:helpers",
        "@deps//:gtest",
    ],
    alwayslink = True,
)

cc_test(
    name = "cpu_test",
    size = "small",
    deps = [
        ":suite",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "cuda_model_test",
    size = "medium",
    env = {"BRAID_TEST_DEVICE": "cuda:0"},
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":suite",
        "//tests/cuda/model",
        "@deps//:gtest_main",
    ],
)
