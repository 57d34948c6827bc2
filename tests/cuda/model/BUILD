load("@cuda//:config.bzl", "CUDNN_FOUND")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

# Defines CudaBackend, FindEntry, Enqueue and the CUDA runtime's functions. It depends on
# //kernels/cuda so as to come first on the linker's command line, which then takes none from there.
cc_library(
    name = "model",
    testonly = True,
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["model.h"] + ([] if CUDNN_FOUND else ["cudnn_*"]),
    ),
    hdrs = ["model.h"],
    implementation_deps = ["//kernels/cuda:eigen_expressions"],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//engine/device",
        "//engine/device/cuda",
        "//engine/device/cuda/cudnn",
        "//kernels/cuda",
        "//kernels/cuda:bodies",
        "//kernels/cuda:launchers",
        "//kernels/cuda/fusion:nvrtc",
        "//kernels/cuda/fusion:source",
        "//kernels/portable",
        "@cuda//:headers",
        "@deps//:absl",
    ],
    alwayslink = True,
)
