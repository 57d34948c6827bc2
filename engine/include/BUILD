# The public headers. They need only the standard library; link //:braid to use them.
cc_library(
    name = "headers",
    hdrs = glob(["braid/*.h"]),
    strip_include_prefix = "/engine/include",
    visibility = [
        "//:__pkg__",
        "//engine:__subpackages__",
    ],
)
