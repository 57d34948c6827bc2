cc_library(
    name = "composites",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//engine/passes:__pkg__"],
    deps = [
        "//engine/core",
        "//engine/graph",
        "//engine/ops",
        "@deps//:absl",
    ],
)
