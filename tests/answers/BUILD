load("//tools/build:cc.bzl", "cc_library", "cc_test")

# What a model's author expects where ONNX's text leaves room for something else.

# Runs on the first device of each back end that the binary has. The outputs are NumPy's or ONNX
# Runtime's.
cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "fixture.h",
        "folders_test.cc",
        "lists_test.cc",
        "random_test.cc",
        "shapes_test.cc",
    ],
    data = glob([
        "*/model.onnx",
        "*/test_data_set_*/*.pb",
    ]),
    visibility = ["//tests/cuda:__pkg__"],
    deps = [
        "//:braid",
        "//tests/onnx:fixtures",
        "//tests/support:helpers",
        "//tools/cli",
        "@deps//:gtest",
    ],
    alwayslink = True,
)

cc_test(
    name = "answers_test",
    size = "small",
    tags = ["sanitize"],
    deps = [
        ":suite",
        "@deps//:gtest_main",
    ],
)
