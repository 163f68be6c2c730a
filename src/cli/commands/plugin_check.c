#include "base/file.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "check/check.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"
#include "csi/method.h"
#include "spec/config.h"
#include "spec/spec.h"

/* This directory is also visible to a driver that berth runs in a container. */
#define DEFAULT_MOUNT_DIRECTORY DEFAULT_DATA_DIR "/agent/volumes"

static void print_step(const CheckStep *step)
{
    cleanup_free char *line =
        xasprintf("%-7s%-20s%10.1f ms%s%s", *step->error ? "FAILED" : "ok", step->name,
                  (double)step->duration_us / 1000, *step->error ? "  " : "", step->error);
    output_print_text(stdout, *step->error ? STYLE_ERROR : STYLE_PLAIN, line);
    putchar('\n');
    fflush(stdout);
}

static void print_summary(const CheckReport *report)
{
    const Plugin *node = report->node;
    cleanup_vector struct vector sets = {};
    vector_append(&sets, report->controller->features);
    vector_append(&sets, node->features);
    putchar('\n');
    page_print_owned_field("Driver", xasprintf("%s %s", node->driver, node->version));
    page_print_field("Node id", STYLE_PLAIN, node->node_id);
    if (node->topology)
        page_print_owned_field("Topology", format_pairs(REPEATED(node->topology, segments)));
    page_print_owned_field("Supports", format_features(&sets));
    page_print_owned_field(
        "Passed",
        xasprintf("%zu of %zu steps", report->n_steps - report->failures, report->n_steps));
    repeated_each (const char, leftover, report, leftovers)
        page_print_field("Left over", STYLE_ERROR, leftover);
}

static int read_volume_file(struct spec *spec, const char *path, struct error *err)
{
    cleanup_free char *text = nullptr;
    size_t size;
    struct spec_options options = {};
    if (file_read(path, SPEC_MAX_BYTES, &text, &size, err) < 0 ||
        spec_read(spec, path, text, size, &options, err) < 0 ||
        spec_finish(spec, &options, err) < 0)
        return -1;
    if (spec->manifest->n_volumes != 1 || *spec->manifest->volumes[0]->external_id)
        return error_set(err, ERROR_INVALID,
                         "%s must describe one new volume, with no external_id: a check never uses "
                         "an existing disk",
                         path);
    return 0;
}

static int run_check(const struct invocation *invocation, struct error *err)
{
    cleanup_free char *controller = csi_endpoint_to_socket_path(invocation->arguments[0]);
    cleanup_free char *node = csi_endpoint_to_socket_path(
        string_or_default(invocation_get_flag(invocation, "node"), controller));
    const char *default_directory =
        access(DEFAULT_MOUNT_DIRECTORY, F_OK) == 0 ? DEFAULT_MOUNT_DIRECTORY : "/run";
    struct check_config config = {
        controller, node,
        string_or_default(invocation_get_flag(invocation, "dir"), default_directory),
        &(VolumeSpec)VOLUME_SPEC__INIT, .on_step_done = invocation->json ? nullptr : print_step
    };
    const char *file = invocation_get_flag(invocation, "volume");
    cleanup_spec struct spec spec = {};
    if (duration_parse(string_or_default(invocation_get_flag(invocation, "timeout"), "2m"),
                       &config.timeout_ms, err) < 0 ||
        (file && read_volume_file(&spec, file, err) < 0))
        return -1;
    if (config.directory[0] != '/' || config.timeout_ms == 0)
        return error_set(err, ERROR_INVALID, "--dir must be absolute, and --timeout above 0");
    if (file)
        config.volume = spec.manifest->volumes[0];
    cleanup_message CheckReport *report = nullptr;
    if (check_driver(&config, &report, err) < 0)
        return -1;
    if (invocation->json)
        show_json(report);
    else
        print_summary(report);
    return report->failures ? 1 : 0;
}

const struct verb plugin_check_verbs[] = {
    {
        .name = "plugin check",
        .arguments = "SOCKET",
        .summary = "Test a driver through a volume's lifecycle, with real data",
        .details =
            "It creates, mounts, writes, expands, snapshots, clones and deletes volumes of its "
            "own, as far as the driver supports it, and prints how long each call took. It needs "
            "root and no daemon. A cloud charges for the disks while they exist.",
        .examples = "berth plugin check /run/ebs/csi.sock\n"
                    "berth plugin check /run/rbd/csi.sock --volume rbd-volume.hcl",
        .flags =
            (const struct flag[]){
                { "volume", "FILE", .help = "a volume file, for size, parameters and secrets" },
                { "node", "SOCKET", .help = "the node service, if it has a socket of its own" },
                { "dir", "DIR",
                  .help = "where to mount (default " DEFAULT_MOUNT_DIRECTORY ", or else /run)" },
                { "timeout", "DURATION", .help = "timeout of each call (default 2m)" },
                {},
            },
        .run = run_check,
    },
    {},
};
