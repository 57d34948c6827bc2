load("//tools/build:cc.bzl", "cc_test")

# Small valid graphs of kinds that are easy to get wrong, in the layout that `braid check` reads.
filegroup(
    name = "cases",
    testonly = True,
    srcs = glob([
        "*/model.onnx",
        "*/test_data_set_*/*.pb",
    ]),
    visibility = ["//tests:__subpackages__"],
)

cc_test(
    name = "cases_test",
    size = "small",
    srcs = ["cases_test.cc"],
    data = [":cases"],
    deps = [
        "//:braid",
        "//tools/cli",
        "@deps//:gtest_main",
    ],
)
