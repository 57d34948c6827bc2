load("@cuda//:config.bzl", "CUDNN_FOUND", "NCCL_FOUND")
load("//tools/build:cc.bzl", "cc_library")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

# Defines CudaBackend, FindEntry, Enqueue, InstalledNccl and the CUDA runtime's functions. It depends
# on their libraries so as to come first on the linker's command line, which then takes none of them.
cc_library(
    name = "model",
    testonly = True,
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "model.h",
            "nccl_faults.h",
        ] + ([] if CUDNN_FOUND else ["cudnn_*"]) + ([] if NCCL_FOUND else ["nccl_*"]),
    ),
    hdrs = [
        "model.h",
        "nccl_faults.h",
    ],
    # Each source mirrors a vendor library, and those share names.
    batch = False,
    implementation_deps = ["//kernels/cuda:eigen_expressions"],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//comm/nccl",
        "//engine/device",
        "//engine/device/cuda",
        "//engine/device/cuda/cudnn",
        "//kernels/cuda",
        "//kernels/cuda:bodies",
        "//kernels/cuda:item_bodies",
        "//kernels/cuda:launchers",
        "//kernels/cuda/fusion:nvrtc",
        "//kernels/cuda/fusion:source",
        "//kernels/portable",
        "@cuda//:headers",
        "@deps//:absl",
    ],
    alwayslink = True,
)
