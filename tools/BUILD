load("//tools/build:cc.bzl", "cc_binary")
load("//tools/build:cuda.bzl", "CUDA_ONLY")
load("//tools/gpu_bundle:bundle.bzl", "gpu_bundle")

cc_binary(
    name = "braid",
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//:braid",
        "//tools/cli:main",
    ],
)

gpu_bundle(
    name = "gpu_bundle",
    testonly = True,
    programs = [
        ":braid",
        "//tests/cuda:gpu_test",
        "//tests/gpu_bundle:timer",
    ],
    # Compressing it would slow every `//...`. Its test, among those of the Python tools, builds it.
    tags = ["manual"],
    target_compatible_with = CUDA_ONLY,
)
