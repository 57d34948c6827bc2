cc_binary(
    name = "benchmark",
    testonly = True,
    srcs = ["benchmark.cc"],
    deps = [
        "//kernels/cpu",
        "//kernels/cpu/onednn",
        "//tests/conformance:harness",
        "@deps//:absl",
    ],
)
