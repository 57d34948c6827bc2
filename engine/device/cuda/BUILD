load("//tools/build:cuda.bzl", "CUDA_ONLY")

# Needs a CUDA runtime at link time: //kernels/cuda brings the real one, and tests a stand-in.
cc_library(
    name = "cuda",
    srcs = [
        "cublas.cc",
        "cuda_device.cc",
        "error.cc",
        "handles.cc",
        "properties.cc",
    ],
    hdrs = [
        "cublas.h",
        "cuda_device.h",
        "error.h",
        "handles.h",
        "properties.h",
    ],
    linkopts = ["-ldl"],
    target_compatible_with = CUDA_ONLY,
    visibility = [
        "//kernels/cuda:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/device",
        "@cuda//:headers",
        "@deps//:absl",
    ],
)
