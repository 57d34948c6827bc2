load("@deps//:config.bzl", "PREFIX")
load("//tools/build:cc.bzl", "cc_library", "cc_test")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

cc_library(
    name = "on_model",
    testonly = True,
    srcs = ["//tests/cuda:on_model/target.cc"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        "//tests/cuda:fixture",
        "//tests/cuda/model",
        "@deps//:gtest_main",
    ],
    alwayslink = True,
)

# Here the stand-in gives every source to the real NVRTC, and runs what g++ makes of the same text.
cc_test(
    name = "compiled_test",
    srcs = [
        "caching_test.cc",
        "source_test.cc",
        "//tests/cuda:suite/fusion_test.cc",
    ],
    env = {
        "BRAID_MODEL_CXX": PREFIX + "/bin/x86_64-conda-linux-gnu-g++",
        # NVRTC has a cache of its own in the user's home.
        "CUDA_CACHE_DISABLE": "1",
    },
    env_inherit = ["LD_LIBRARY_PATH"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":on_model",
        "//engine/ops:pointwise_chain",
        "//kernels/cuda/fusion:disk_cache",
        "//kernels/cuda/fusion:nvrtc",
        "//kernels/cuda/fusion:source",
    ],
)

# The test's own OpenCompiler comes first, so the linker takes none from the libraries.
cc_test(
    name = "no_nvrtc_test",
    size = "small",
    srcs = [
        "no_nvrtc_test.cc",
        "//kernels/cuda/fusion:without_nvrtc.cc",
    ],
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":on_model",
        "//kernels/cuda/fusion:compiler_interface",
    ],
)
