cc_library(
    name = "graph",
    srcs = [
        "graph.cc",
        "print.cc",
    ],
    hdrs = [
        "graph.h",
        "print.h",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "@deps//:absl",
    ],
)
