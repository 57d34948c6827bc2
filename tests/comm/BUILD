# What every transport must do. The suite is compiled once, and linked with a source that defines
# TransportUnderTest() for each.

cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "collectives_test.cc",
        "faults_test.cc",
        "suite.cc",
    ],
    hdrs = ["suite.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//tests/support:helpers",
        "@deps//:absl",
        "@deps//:gtest",
    ],
    alwayslink = True,
)

cc_test(
    name = "local_test",
    size = "small",
    srcs = ["local_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":suite",
        "//comm/local",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)
