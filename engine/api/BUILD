# What lies behind the public headers.

cc_library(
    name = "graph",
    srcs = [
        "graph.cc",
        "graph_builder.cc",
    ],
    hdrs = ["access.h"],
    visibility = [
        "//:__pkg__",
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/graph",
        "//engine/include:headers",
        "//engine/ops",
        "@deps//:absl",
    ],
)
