#include "cli/commands/doctor/doctor.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/string_util.h"
#include "cli/client/client.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"
#include "proto/holder.pb-c.h"
#include "spec/config.h"

#include <stdarg.h>
#include <sys/stat.h>

static constexpr uint64_t CLOCK_TOLERANCE_MS = 5000;
static constexpr size_t BOOT_ID_MAX_BYTES = 64;

void doctor_report_add(struct doctor_report *report, const char *check, Diagnosis__Verdict verdict,
                       const char *fix, const char *format, ...)
{
    Diagnosis *diagnosis = repeated_add(report->diagnoses, items, MESSAGE_NEW(diagnosis));
    diagnosis->verdict = verdict;
    field_set(&diagnosis->check, check);
    field_set(&diagnosis->fix, fix);
    va_list arguments;
    va_start(arguments, format);
    field_take(&diagnosis->finding, xvasprintf(format, arguments));
    va_end(arguments);
}

/* Uses the second line of a client error, if any, as the fix. */
static void report_client_error(struct doctor_report *report, const char *check,
                                const struct error *err)
{
    const char *advice = strchr(err->text, '\n');
    doctor_report_problem(report, check, advice ? advice + 1 : "see the daemon's log", "%.*s",
                          (int)strcspn(err->text, "\n"), err->text);
}

static void check_socket(struct doctor_report *report)
{
    struct stat status;
    cleanup_free char *fix = xasprintf("chmod 600 %s", client_get_address());
    if (stat(client_get_address(), &status) == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)))
        doctor_report_problem(report, "socket", fix,
                              "others may open %s, which is equivalent to root access",
                              client_get_address());
}

/* Returns true if the daemon responds. */
static bool check_daemon(struct doctor_report *report)
{
    struct error err;
    uint64_t sent_ms = clock_get_unix_ms();
    cleanup_message ClusterStatus *status =
        client_get("/v1/status", &cluster_status__descriptor, &err);
    if (!status) {
        report_client_error(report, "daemon", &err);
        return false;
    }
    if (string_equal(status->version, BERTH_VERSION))
        doctor_report_ok(report, "daemon", "responds at %s, with its records in %s",
                         client_get_address(), status->store);
    else
        doctor_report_warning(report, "daemon", "upgrade the older one, and restart its daemon",
                              "the leader is version %s, and this program " BERTH_VERSION,
                              status->version);
    if (!string_is_empty(status->recovery))
        doctor_report_problem(report, "records", "see berth help recover", "%s", status->recovery);

    if (*status->backup_error)
        doctor_report_problem(report, "backup",
                              "make the leader's --backup-dir writable; it retries",
                              "the last scheduled backup failed: %s", status->backup_error);

    uint64_t now_ms = clock_get_unix_ms();
    uint64_t skew_ms = status->time_ms > now_ms    ? status->time_ms - now_ms
                       : status->time_ms < sent_ms ? sent_ms - status->time_ms
                                                   : 0;
    if (skew_ms > CLOCK_TOLERANCE_MS)
        doctor_report_warning(
            report, "clock",
            "timedatectl set-ntp true, on both; tokens and certificates expire by the clock",
            "differs from the leader's by %s", duration_format(skew_ms).text);
    else
        doctor_report_ok(report, "clock", "agrees with the leader's");
    return true;
}

static void check_plugins(struct doctor_report *report)
{
    struct error err;
    cleanup_message PluginList *plugins =
        client_list("/v1/plugins", &plugin_list__descriptor, &err);
    if (!plugins) {
        report_client_error(report, "drivers", &err);
        return;
    }
    if (!plugins->n_items)
        doctor_report_problem(report, "drivers",
                              "give the daemons --plugin ID=SOCKET, or a plugin block",
                              "there is none");
    repeated_each (const PluginStatus, plugin, plugins, items) {
        cleanup_free char *fix = xasprintf("berth plugin status %s", plugin->id);
        if (plugin->controller && !plugin->controller->ready)
            doctor_report_problem(report, "drivers", fix, "the controller of %s is down: %s",
                                  plugin->id, plugin->controller->error);
        else if (plugin->nodes_ready < plugin->node_count)
            doctor_report_problem(report, "drivers", fix, "%s is ready on only %u of %u nodes",
                                  plugin->id, plugin->nodes_ready, plugin->node_count);
        else
            doctor_report_ok(report, "drivers", "%s (%s) is ready", plugin->id, plugin->driver);
    }
}

static void check_local_node(struct doctor_report *report, const char *name)
{
    struct error err;
    cleanup_free char *path = client_format_path("/v1/nodes/%s", name);
    cleanup_message NodeStatus *node = client_get(path, &node_status__descriptor, &err);
    if (!node) {
        report_client_error(report, "mounts", &err);
        return;
    }
    struct map attached = {};
    repeated_each (const AttachmentStatus, attachment, node, attachments) {
        cleanup_free char *volume_path = client_format_path(
            "/v1/volumes/%s?namespace=%s", attachment->volume, attachment->namespace_);
        cleanup_message VolumeStatus *volume =
            client_get(volume_path, &volume_status__descriptor, &err);
        if (volume)
            map_put(&attached, volume->id, node);
        if (*attachment->condition)
            doctor_report_problem(report, "volumes", "see berth volume status", "%s: %s",
                                  attachment->volume, attachment->condition);
    }
    /* After a store rollback, a holder may use a volume id that the leader does not know. */
    cleanup_message HolderList *holders =
        client_get("/v1/holders?namespace=*", &holder_list__descriptor, &err);
    for (size_t i = 0; holders && i < holders->n_items; i++)
        repeated_each (const VolumeUse, use, holders->items[i]->claim, uses)
            map_put(&attached, use->volume_id, node);
    doctor_check_mounts(report, &attached);
    map_done(&attached);
}

static void check_nodes(struct doctor_report *report)
{
    struct error err;
    cleanup_message NodeList *nodes = client_list("/v1/nodes", &node_list__descriptor, &err);
    if (!nodes) {
        report_client_error(report, "hosts", &err);
        return;
    }
    cleanup_free char *boot_id = nullptr;
    file_read("/proc/sys/kernel/random/boot_id", BOOT_ID_MAX_BYTES, &boot_id, nullptr, &err);
    size_t ready_count = 0;
    repeated_each (const NodeStatus, node, nodes, items) {
        cleanup_free char *fix = xasprintf("berth node status %s", node->name);
        if (string_equal(node->phase, "ready"))
            ready_count++;
        else if (format_get_phase_style(node->phase) == STYLE_ERROR)
            doctor_report_problem(report, "hosts", string_or_default(node->waiting, fix),
                                  "%s is %s", node->name, node->phase);
        else
            doctor_report_warning(report, "hosts", string_or_default(node->waiting, fix),
                                  "%s is %s", node->name, node->phase);
        if (boot_id && *node->boot_id && string_skip_prefix(boot_id, node->boot_id))
            check_local_node(report, node->name);
    }
    if (ready_count)
        doctor_report_ok(report, "hosts", "%zu of %zu ready", ready_count, nodes->n_items);
    else if (!nodes->n_items)
        doctor_report_warning(report, "hosts", "start berth agent --join on one",
                              "none has joined");
}

static void print_diagnoses(const Diagnoses *diagnoses)
{
    static const enum text_style styles[] = { STYLE_OK, STYLE_WARNING, STYLE_ERROR };
    repeated_each (const Diagnosis, diagnosis, diagnoses, items) {
        cleanup_free char *verdict =
            xasprintf("%-9s", ENUM_NAME(diagnosis__verdict, (int)diagnosis->verdict));
        output_print_text(stdout, styles[diagnosis->verdict], verdict);
        output_print_line("%-13s%s", diagnosis->check, diagnosis->finding);
        if (*diagnosis->fix)
            output_print_line("%22sfix: %s", "", diagnosis->fix);
    }
}

static int run_doctor(const struct invocation *invocation, struct error *)
{
    const char *data_dir =
        string_or_default(invocation_get_flag(invocation, "data-dir"), DEFAULT_DATA_DIR);
    cleanup_free char *resolved = realpath(data_dir, nullptr);
    cleanup_message Diagnoses *diagnoses = MESSAGE_NEW(diagnoses);
    struct doctor_report report = { .data_dir = string_or_default(resolved, data_dir),
                                    .diagnoses = diagnoses };
    doctor_check_host(&report);
    check_socket(&report);
    if (check_daemon(&report)) {
        check_plugins(&report);
        check_nodes(&report);
        doctor_check_engines(&report);
    }
    if (invocation->json)
        show_json_array(REPEATED(diagnoses, items));
    else
        print_diagnoses(diagnoses);
    repeated_each (const Diagnosis, diagnosis, diagnoses, items)
        if (diagnosis->verdict == DIAGNOSIS__VERDICT__PROBLEM)
            return 1;
    return 0;
}

const struct verb doctor_verbs[] = {
    {
        .name = "doctor",
        .summary = "Check this host and the cluster, and say how to fix what is wrong",
        .details =
            "It checks tools, the kernel, disk space, mount propagation, the host's certificate, "
            "the socket, the clock, drivers, nodes, leftover mounts, and local volumes of Docker "
            "or Podman that shadow berth's. It changes nothing. The "
            "exit status is 1 if it finds a problem, and 0 if there are only warnings.",
        .examples = "berth doctor",
        .flags =
            (const struct flag[]){
                { .name = "data-dir",
                  .value = "DIR",
                  .help = "the daemon's data directory, if not " DEFAULT_DATA_DIR },
                {},
            },
        .run = run_doctor,
    },
    {},
};
