cc_test(
    name = "examples_test",
    size = "small",
    srcs = ["examples_test.cc"],
    data = [
        "//:README.md",
        "//examples:quickstart",
        "//examples:quickstart.cc",
        "//examples:ranks",
        "//examples:serve",
    ],
    deps = ["@deps//:gtest_main"],
)
