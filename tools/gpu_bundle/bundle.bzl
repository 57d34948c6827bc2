"""Packs programs, with their libraries and data, and the scripts that run them."""

load("@deps//:config.bzl", "PREFIX", "ZIP_PREFIX")

def _gpu_bundle_impl(ctx):
    files = {"run": ctx.file._run, "run-fp16": ctx.file._run}

    # Not under `tools`, which a package on the host might be called too.
    for source in ctx.files._python:
        files["python/braid_" + source.short_path] = source
    for program in ctx.attr.programs:
        info = program[DefaultInfo]
        executable = info.files_to_run.executable
        files["bin/" + executable.basename] = executable

        # The programs start in the bundle's root, as tests do in that of their runfiles.
        for data in info.default_runfiles.files.to_list():
            if data != executable:
                files[data.short_path] = data

    archive = ctx.actions.declare_file(ctx.label.name + ".tar.xz")
    ctx.actions.run(
        executable = ctx.file._pack,
        arguments = [archive.path, PREFIX, ZIP_PREFIX] + [name + "=" + file.path for name, file in files.items()],
        inputs = files.values() + [ctx.file._common],
        outputs = [archive],
        mnemonic = "PackBundle",
        progress_message = "Packing " + archive.short_path,
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([archive]))]

gpu_bundle = rule(
    implementation = _gpu_bundle_impl,
    attrs = {
        "programs": attr.label_list(doc = "C++ binaries and tests, for bin/."),
        "_common": attr.label(default = "//tools/build:packing.sh", allow_single_file = True),
        "_pack": attr.label(default = ":pack.sh", allow_single_file = True),
        "_python": attr.label(default = ":python"),
        "_run": attr.label(default = ":run.sh", allow_single_file = True),
    },
)
