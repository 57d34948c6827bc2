load("//tools/build:cc.bzl", "cc_binary")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

# The `braid` command, with cuda:N modelled on the host. Being testonly keeps it out of a release.
cc_binary(
    name = "braid_on_cuda_model",
    testonly = True,
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tests:__subpackages__"],
    deps = ["//tests/cli_on_model:main"],
)
