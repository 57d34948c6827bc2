load("//tools/build:cuda.bzl", "CUDA_ONLY")

# Checks docs/operators.md, or with --write rewrites it. The host model speaks for CUDA.
cc_test(
    name = "table",
    size = "small",
    srcs = ["table.cc"],
    data = ["//:docs/operators.md"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        "//engine/device",
        "//engine/ops",
        "//engine/ops:details",
        "//kernels/cpu",
        "//kernels/cuda",
        "//tests/cuda/model",
        "@deps//:gtest",
    ],
)
