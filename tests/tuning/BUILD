load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "tuning_test",
    size = "medium",
    srcs = [
        "file_test.cc",
        "files.h",
        "search_test.cc",
        "tuner_test.cc",
    ],
    data = ["tuning_v1.json"],
    tags = ["sanitize"],
    deps = [
        "//engine/api:graph",
        "//engine/compile/choices",
        "//engine/device/cpu",
        "//engine/session",
        "//engine/tuning:tuner",
        "//kernels/cpu",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)

exports_files(
    ["tuning_v1.json"],
    visibility = ["//tests/fuzz:__pkg__"],
)
