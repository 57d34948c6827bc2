load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "device_test",
    size = "small",
    srcs = ["cpu_stream_test.cc"],
    tags = ["sanitize"],
    deps = [
        "//engine/device",
        "//engine/device/cpu",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)
