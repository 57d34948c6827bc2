cc_library(
    name = "core",
    srcs = [
        "dim.cc",
        "dtype.cc",
        "host_tensor.cc",
        "place.cc",
        "shape.cc",
        "status.cc",
        "tensor.cc",
    ],
    hdrs = [
        "dim.h",
        "dtype.h",
        "host_tensor.h",
        "place.h",
        "shape.h",
        "status.h",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/include:headers",
        "@deps//:absl",
    ],
)
