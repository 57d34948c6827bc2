load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "html",
    srcs = [
        "page.inc",
        "plan_html.cc",
    ],
    hdrs = ["plan_html.h"],
    visibility = ["//engine/api:__pkg__"],
    deps = [
        "//engine/plan",
        "@deps//:absl",
        "@deps//:json",
    ],
)

# The page with its script inside, as a C++ string literal.
genrule(
    name = "page",
    srcs = [
        "page.html",
        "page.js",
    ],
    outs = ["page.inc"],
    cmd = """(printf 'R"page('
              sed -e '/@SCRIPT@/{r $(location page.js)' -e 'd}' $(location page.html)
              printf ')page"') >$@""",
)
