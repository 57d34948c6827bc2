"""The C++ rules, with each target's sources compiled in batches.

Most of a small source's compile time goes to the headers and templates that it shares with its
neighbours, and a batch pays for those once. The price is that the sources of one target cannot
define the same name, even in an unnamed namespace. A target says `batch = False` if each source must
be a translation unit of its own, and lists in `alone` any that a test double replaces at link time.
"""

# Larger batches save little more, and would pass the limit on the compiler's memory.
_MAX_SOURCES = 10

# The directives keep each source's own name and lines in errors, logs and debug information.
_JOIN = """out=$1; shift; for source; do echo "#line 1 \\"$source\\""; cat "$source"; done >"$out" """

def _batches_impl(ctx):
    sources = [file for file in ctx.files.srcs if file.extension == "cc"]
    if len(sources) < 2:
        return [DefaultInfo(files = depset(ctx.files.srcs))]
    files = [file for file in ctx.files.srcs if file.extension != "cc"]
    count = (len(sources) + _MAX_SOURCES - 1) // _MAX_SOURCES
    for i in range(count):
        members = sources[i * len(sources) // count:(i + 1) * len(sources) // count]
        batch = ctx.actions.declare_file("%s.%d.cc" % (ctx.label.name, i))
        ctx.actions.run_shell(
            inputs = members,
            outputs = [batch],
            command = _JOIN,
            arguments = [file.path for file in [batch] + members],
            mnemonic = "JoinSources",
        )
        files.append(batch)
    return [DefaultInfo(files = depset(files))]

_batches = rule(
    implementation = _batches_impl,
    attrs = {"srcs": attr.label_list(allow_files = True)},
)

def _declare(native_rule, name, srcs = [], alone = [], batch = True, **kwargs):
    if srcs and batch:
        shared = {key: kwargs[key] for key in ["testonly", "target_compatible_with"] if key in kwargs}
        _batches(
            name = name + "_batch",
            srcs = srcs,
            tags = ["manual"],
            visibility = ["//visibility:private"],
            **shared
        )
        srcs = [name + "_batch"]
    native_rule(name = name, srcs = srcs + alone, **kwargs)

def cc_library(name, **kwargs):
    _declare(native.cc_library, name, **kwargs)

def cc_binary(name, **kwargs):
    _declare(native.cc_binary, name, **kwargs)

def cc_test(name, **kwargs):
    _declare(native.cc_test, name, testonly = True, **kwargs)
