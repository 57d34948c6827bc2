load("//tools/build:cc.bzl", "cc_library", "cc_test")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

# The storage types, quantizing, and quantized tables. Compiled once, and run on each back end.
cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "cast_test.cc",
        "files_test.cc",
        "quantize_test.cc",
        "reference.cc",
        "reference.h",
        "tables_test.cc",
        "weights_test.cc",
    ],
    deps = [
        "//:braid",
        "//tests/onnx:fixtures",
        "//tests/support:helpers",
        "//tools/cli",
        "@deps//:gtest",
        "@deps//:onnx",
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
    env = {"BRAID_TEST_DEVICE": "cuda:0"},
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":suite",
        "//tests/cuda/model",
        "@deps//:gtest_main",
    ],
)
