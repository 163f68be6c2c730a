#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/change.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"

static void add_class_row(struct table *table, const void *item)
{
    const VolumeSpec *class = item;
    cleanup_free char *parameters = format_pairs(REPEATED(class, parameters));
    table_add_cell(table, STYLE_PLAIN, class->name);
    table_add_cell(table, STYLE_PLAIN, string_or_default(class->namespace_, "all"));
    table_add_cell(table, STYLE_PLAIN, string_or_default(class->plugin, class->driver));
    table_add_cell(table, STYLE_PLAIN, format_known_size(class->capacity_min).text);
    table_add_cell(table, STYLE_PLAIN, class->fs_type);
    table_add_cell(table, STYLE_PLAIN, parameters);
}

static int run_list(const struct invocation *invocation, struct error *err)
{
    static const struct list_view view = {
        .path = "/v1/classes",
        .type = &class_list__descriptor,
        .headings = "NAME,OFFERED TO,PLUGIN,>SIZE,FS,PARAMETERS?",
        .add_row = add_class_row,
        .empty_hint = "Define one in a class block, and run: berth apply FILE",
    };
    return show_list(invocation, &view, err);
}

static int run_delete(const struct invocation *invocation, struct error *err)
{
    return change_submit_action(invocation, "classes", nullptr, nullptr, err);
}

const struct verb class_verbs[] = {
    {
        .name = "class list",
        .summary = "List the named defaults for new volumes",
        .examples = "berth class list",
        .flags = list_flags,
        .run = run_list,
    },
    {
        .name = "class delete",
        .arguments = "CLASS",
        .summary = "Delete a class, without changing its volumes",
        .examples = "berth class delete fast",
        .waits = true,
        .run = run_delete,
    },
    {},
};
