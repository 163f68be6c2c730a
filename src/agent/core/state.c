/* The step table, and the parts of the core's state that belong to no mount or holder. */
#include "agent/core/internal.h"

static const struct step_traits step_traits[ACTION_KIND_COUNT] = {
    [ACTION_STAGE] = { .is_step = true, .is_mutating_call = true, .operation = STEP__MOUNT },
    [ACTION_PUBLISH] = { .is_step = true, .is_mutating_call = true, .operation = STEP__MOUNT },
    [ACTION_EXPAND] = { .is_step = true, .is_mutating_call = true },
    [ACTION_UNPUBLISH] = { .is_step = true, .is_mutating_call = true, .operation = STEP__UNMOUNT },
    [ACTION_UNSTAGE] = { .is_step = true, .is_mutating_call = true, .operation = STEP__UNMOUNT },
    [ACTION_STATS] = { .is_step = true },
    [ACTION_PREPARE] = { .is_step = true },
    [ACTION_VERIFY] = { .is_step = true },
    [ACTION_EVICT] = { .is_step = true },
    [ACTION_VERIFY_UNUSED] = { .is_step = true },
};

const struct step_traits *step_get_traits(enum action_kind kind)
{
    return &step_traits[kind];
}

bool action_is_mount_step(enum action_kind kind)
{
    return step_traits[kind].is_step;
}

void agent_core_arm_timer(struct agent_core *core, uint64_t time_ms)
{
    if (time_ms < core->next_timer_ms)
        core->next_timer_ms = time_ms;
}

const Plugin *agent_core_get_plugin(const struct agent_core *core, const char *id)
{
    static const Features no_features = FEATURES__INIT;
    static const Plugin unknown_plugin = { PROTOBUF_C_MESSAGE_INIT(&plugin__descriptor),
                                           .error = "the plugin is not configured on this node",
                                           .features = (Features *)&no_features };
    repeated_each (const Plugin, plugin, core->host, plugins)
        if (string_equal(plugin->id, id) && plugin->features)
            return plugin;
    return &unknown_plugin;
}

void holder_enqueue(struct agent_core *core, struct agent_holder *holder)
{
    list_append(&core->runnable_holders, &holder->run_link);
}

bool volume_use_is_unnamed(const VolumeUse *use)
{
    return string_equal(use->volume, use->volume_id);
}
