#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/client.h"
#include "cli/client/recovery.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"

#include <inttypes.h>

static constexpr int NEARLY_FULL_PERCENT = 90;
static constexpr size_t INELIGIBLE_MAX_ROWS = 20;

/* Rounded up, as df does, so that only an empty volume shows 0%. */
static int get_percentage(int64_t used, int64_t total)
{
    double percentage = total > 0 && used > 0 ? 100.0 * (double)used / (double)total : 0;
    return percentage >= 100 ? 100 : (int)percentage + (percentage > (int)percentage);
}

/* Returns a heap string, or nullptr if the usage is unknown. */
static char *format_usage(const Usage *usage)
{
    if (!usage || usage->total_bytes <= 0)
        return nullptr;
    return xasprintf("%s (%d%%)", size_format(usage->used_bytes).text,
                     get_percentage(usage->used_bytes, usage->total_bytes));
}

static enum text_style get_usage_style(const Usage *usage)
{
    bool nearly_full =
        usage && (get_percentage(usage->used_bytes, usage->total_bytes) >= NEARLY_FULL_PERCENT ||
                  get_percentage(usage->used_inodes, usage->total_inodes) >= NEARLY_FULL_PERCENT);
    return nearly_full ? STYLE_ERROR : STYLE_PLAIN;
}

static void add_volume_row(struct table *table, const void *item)
{
    const VolumeSummary *volume = item;
    cleanup_free char *used = format_usage(volume->usage);
    cleanup_free char *nodes = format_names(REPEATED(volume, nodes));
    table_add_cell(table, STYLE_PLAIN, volume->name);
    table_add_cell(table, STYLE_PLAIN, volume->plugin);
    table_add_cell(table, format_get_phase_style(volume->phase), volume->phase);
    table_add_cell(table, STYLE_PLAIN, format_known_size(volume->capacity_bytes).text);
    table_add_cell(table, get_usage_style(volume->usage), used);
    table_add_cell(table, STYLE_PLAIN, nodes);
    table_add_cell(table, *volume->condition ? STYLE_ERROR : STYLE_PLAIN,
                   string_or_default(volume->condition, volume->waiting));
}

static int run_list(const struct invocation *invocation, struct error *err)
{
    static const struct list_view view = {
        .path = "/v1/volumes",
        .type = &volume_list__descriptor,
        .headings = "NAME,PLUGIN,STATE,>SIZE,>USED,HOSTS,NOTE?",
        .add_row = add_volume_row,
        .empty_hint = "Create one with: berth volume create NAME --size 1GiB",
        .namespaced = true,
    };
    if (show_list(invocation, &view, err) < 0)
        return -1;
    recovery_print_warning();
    return 0;
}

static void print_size(const VolumeStatus *volume)
{
    page_print_field("Size", STYLE_PLAIN, format_known_size(volume->capacity_bytes).text);
    const Usage *usage = volume->usage;
    cleanup_free char *used = format_usage(usage);
    if (used && usage->total_inodes > 0)
        string_append(&used, ", ", "%" PRId64 " inodes (%d%%)", usage->used_inodes,
                      get_percentage(usage->used_inodes, usage->total_inodes));
    page_print_field("Used", get_usage_style(usage), used);
}

static void print_spec(const VolumeSpec *spec)
{
    char *access = nullptr;
    repeated_each (const Capability, capability, spec, capabilities)
        string_append(&access, ", ", "%s%s", ENUM_NAME(access_mode, capability->access_mode),
                      capability->attachment_mode == ATTACHMENT_MODE__BLOCK_DEVICE ? " (raw block)"
                                                                                   : "");
    page_print_owned_field("Access", access);
    page_print_field("File system", STYLE_PLAIN, spec->fs_type);
    page_print_field("Class", STYLE_PLAIN, spec->class_);
    page_print_field("Group", STYLE_PLAIN, spec->group);
    page_print_owned_field("Parameters", format_pairs(REPEATED(spec, parameters)));
    page_print_field("Protected", STYLE_PLAIN, spec->delete_protection ? "from deletion" : "");
    if (spec->auto_grow)
        page_print_owned_field("Grows",
                               xasprintf("by %u%% when %u%% full, up to %s",
                                         spec->auto_grow->by_percent, spec->auto_grow->at_percent,
                                         size_format(spec->auto_grow->max_bytes).text));
    if (spec->snapshots)
        page_print_owned_field("Schedule",
                               xasprintf("a snapshot every %s, keeping %u",
                                         duration_format(spec->snapshots->every_ms).text,
                                         spec->snapshots->keep));
}

static void print_snapshots(const VolumeStatus *volume)
{
    struct table table = table_new("NAME,STATE,>AGE");
    repeated_each (const SnapshotStatus, snapshot, volume, snapshots) {
        struct enum_name state = enum_get_name(&snapshot__state__descriptor, (int)snapshot->state);
        table_add_cell(&table, STYLE_PLAIN, snapshot->name);
        table_add_cell(&table, format_get_phase_style(state.text), state.text);
        table_add_cell(&table, STYLE_PLAIN, format_age(snapshot->created_ms).text);
    }
    table_finish(&table, "Snapshots");
}

static void print_ineligible_nodes(const VolumeStatus *volume)
{
    struct table table = table_new("HOST,REASON");
    for (size_t i = 0; i < volume->n_ruled_out && i < INELIGIBLE_MAX_ROWS; i++) {
        table_add_cell(&table, STYLE_PLAIN, volume->ruled_out[i]->node);
        table_add_cell(&table, STYLE_PLAIN, volume->ruled_out[i]->reason);
    }
    table_finish(&table, "Hosts ruled out");
    if (volume->n_ruled_out > INELIGIBLE_MAX_ROWS)
        output_print_line("  and %zu more, which --json lists",
                          volume->n_ruled_out - INELIGIBLE_MAX_ROWS);
}

static void print_volume(const void *object)
{
    const VolumeStatus *volume = object;
    page_print_field("Name", STYLE_BOLD, volume->name);
    page_print_field("Namespace", STYLE_PLAIN, volume->namespace_);
    page_print_field("State", format_get_phase_style(volume->phase), volume->phase);
    page_print_field("Waiting", STYLE_WARNING, volume->waiting);
    page_print_field("Error", STYLE_ERROR, volume->error);
    page_print_field("Condition", STYLE_ERROR, volume->condition);
    page_print_field("Audit", STYLE_WARNING, volume->finding);
    print_size(volume);
    page_print_owned_field("Plugin", *volume->driver
                                         ? xasprintf("%s (%s)", volume->plugin, volume->driver)
                                         : xstrdup(volume->plugin));
    page_print_field("Handle", STYLE_PLAIN, volume->handle);
    repeated_each (const Topology, topology, volume, topology)
        page_print_owned_field("Topology", format_pairs(REPEATED(topology, segments)));
    if (volume->spec)
        print_spec(volume->spec);
    page_print_owned_field("Mutable", format_pairs(REPEATED(volume, mutable_parameters)));
    page_print_field("Age", STYLE_PLAIN, format_age(volume->created_ms).text);
    show_attachments(REPEATED(volume, attachments), false);
    show_holders(REPEATED(volume, holders));
    print_snapshots(volume);
    print_ineligible_nodes(volume);
    show_history(REPEATED(volume, history));
}

static int run_status(const struct invocation *invocation, struct error *err)
{
    return show_object(invocation, "volumes", &volume_status__descriptor, print_volume, err);
}

const struct verb volume_status_verbs[] = {
    {
        .name = "volume list",
        .summary = "List volumes, with their usage and health",
        .examples = "berth volume list\n"
                    "berth volume list --all-namespaces --json",
        .flags = list_flags,
        .run = run_list,
    },
    {
        .name = "volume status",
        .arguments = "VOLUME",
        .summary = "Show where a volume is, who holds it and what it waits for",
        .examples = "berth volume status data",
        .run = run_status,
    },
    {},
};
