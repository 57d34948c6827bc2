# What the back ends share: functors, index arithmetic and the matmul lowering.
cc_library(
    name = "portable",
    srcs = [
        "layout.cc",
        "matmul.cc",
    ],
    hdrs = [
        "dispatch.h",
        "functors.h",
        "index.h",
        "layout.h",
        "matmul.h",
        "scalar.h",
    ],
    visibility = [
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/graph",
    ],
)
