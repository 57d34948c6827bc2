"""The C++ toolchain: conda-forge's g++ and lld, and every flag that they get."""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "ACTION_NAMES")
load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "feature", "flag_group", "flag_set", "tool_path")
load("@deps//:config.bzl", "PREFIX")

_TRIPLE = "x86_64-conda-linux-gnu"

_LINK_ACTIONS = [ACTION_NAMES.cpp_link_executable, ACTION_NAMES.cpp_link_dynamic_library]

_COMPILE_FLAGS = [
    "-std=c++20",
    "-pthread",
    "-fno-semantic-interposition",
    "-ffunction-sections",
    "-fdata-sections",
    # Bazel matches the headers that were read against the declared ones by path.
    "-fno-canonical-system-headers",
    "-Wall",
    "-Wextra",
    "-Werror",
    # Option structs are meant to be initialized in part: {.threads = 2}.
    "-Wno-missing-field-initializers",
    # GCC reports the unions inside StatusOr, optional and InlinedVector.
    "-Wno-maybe-uninitialized",
    # GCC reports the destructors of vectors, depending on what it has inlined. ASan checks this.
    "-Wno-free-nonheap-object",
    # GCC takes the sources of a batch for headers, which other units could include.
    "-Wno-subobject-linkage",
]

_LINK_FLAGS = [
    "-pthread",
    "-fuse-ld=lld",
    "-B%s/bin" % PREFIX,
    "-L%s/lib" % PREFIX,
    "-Wl,-rpath,%s/lib" % PREFIX,
    "-Wl,--gc-sections",
    "-Wl,-z,relro,-z,now",
]

_SANITIZER_COMPILE_FLAGS = [
    "-O1",
    "-g1",
    "-fno-omit-frame-pointer",
    # Instrumentation misleads these flow analyses. The default build still runs them.
    "-Wno-array-bounds",
    "-Wno-stringop-overflow",
    "-Wno-stringop-overread",
]

_ASAN = [
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    # With these checks GCC cannot compare a function's address with null at compile time, which
    # abseil's hash tables do. ASan still reports a null dereference.
    "-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute",
]
_TSAN = ["-fsanitize=thread"]

def _flags(name, compile = [], link = [], enabled = False):
    return feature(name = name, enabled = enabled, flag_sets = [
        flag_set(actions = actions, flag_groups = [flag_group(flags = flags)])
        for actions, flags in [([ACTION_NAMES.cpp_compile], compile), (_LINK_ACTIONS, link)]
        if flags
    ])

def _toolchain_config_impl(ctx):
    tools = {name: name for name in ["ar", "cpp", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]}
    tools["gcc"] = "g++"
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = _TRIPLE,
        target_system_name = _TRIPLE,
        target_cpu = "k8",
        target_libc = "glibc",
        compiler = "gcc",
        tool_paths = [
            tool_path(name = name, path = "%s/bin/%s-%s" % (PREFIX, _TRIPLE, program))
            for name, program in tools.items()
        ],
        cxx_builtin_include_directories = [PREFIX + "/lib/gcc", PREFIX + "/" + _TRIPLE],
        features = [
            feature(name = "supports_pic", enabled = True),
            feature(name = "supports_start_end_lib", enabled = True),
            _flags("defaults", compile = _COMPILE_FLAGS, link = _LINK_FLAGS, enabled = True),
            _flags("opt", compile = ["-O2", "-DNDEBUG"]),
            _flags("dbg", compile = ["-g"]),
            _flags("asan", compile = _ASAN + _SANITIZER_COMPILE_FLAGS, link = _ASAN),
            _flags("tsan", compile = _TSAN + _SANITIZER_COMPILE_FLAGS, link = _TSAN),
        ],
    )

toolchain_config = rule(implementation = _toolchain_config_impl, provides = [CcToolchainConfigInfo])
