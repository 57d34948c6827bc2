"""Packs the library, its headers and the command as one relocatable archive."""

load("@deps//:config.bzl", "PREFIX", "ZIP_PREFIX")

def _exports_script_impl(ctx):
    objects = [
        file
        for linker_input in ctx.attr.library[CcInfo].linking_context.linker_inputs.to_list()
        for library in linker_input.libraries
        for file in library.pic_objects
    ]
    script = ctx.actions.declare_file(ctx.label.name + ".lds")
    ctx.actions.run(
        executable = ctx.file._tool,
        arguments = [script.path, PREFIX] + [file.path for file in objects],
        inputs = objects,
        outputs = [script],
        mnemonic = "ListExports",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([script]))]

exports_script = rule(
    doc = "A linker script that pulls in a library's public functions and exports nothing else.",
    implementation = _exports_script_impl,
    attrs = {
        "library": attr.label(providers = [CcInfo]),
        "_tool": attr.label(default = ":exports.sh", allow_single_file = True),
    },
)

def _package_archive_impl(ctx):
    files = {"bin/braid": ctx.file.command}
    files |= {"lib/" + file.basename: file for file in ctx.files.libraries}
    files |= {"include/braid/" + file.basename: file for file in ctx.files.headers}
    for target, folder in ctx.attr.templates.items():
        template = target.files.to_list()[0]
        filled = ctx.actions.declare_file("filled/" + template.basename)
        ctx.actions.expand_template(
            template = template,
            output = filled,
            substitutions = {"@VERSION@": ctx.attr.version},
        )
        files[folder + "/" + template.basename] = filled

    archive = ctx.actions.declare_file(ctx.label.name + ".tar.gz")
    ctx.actions.run(
        executable = ctx.file._pack,
        arguments = [archive.path, PREFIX, ZIP_PREFIX] + [name + "=" + file.path for name, file in files.items()],
        inputs = files.values() + [ctx.file._common],
        outputs = [archive],
        mnemonic = "PackLibrary",
        progress_message = "Packing " + archive.short_path,
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([archive]))]

package_archive = rule(
    implementation = _package_archive_impl,
    attrs = {
        "command": attr.label(allow_single_file = True),
        "headers": attr.label_list(allow_files = True),
        "libraries": attr.label_list(allow_files = True),
        "templates": attr.label_keyed_string_dict(allow_files = True, doc = "Each with its folder."),
        "version": attr.string(),
        "_common": attr.label(default = "//tools/build:packing.sh", allow_single_file = True),
        "_pack": attr.label(default = ":pack.sh", allow_single_file = True),
    },
)
