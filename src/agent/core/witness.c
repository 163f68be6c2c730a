/* State that the agent keeps so that the leader can detect a rollback of its store: the store's
 * last revision, and the node roster. */
#include "agent/core/internal.h"

/* The revision changes with every commit of the leader, and no mount should wait for its save. */
static constexpr uint64_t REVISION_SAVE_DELAY_MS = 1000;

void witness_set_revision(struct agent_core *core, uint64_t revision)
{
    core->record->store_revision = revision;
    if (!core->revision_save_ms)
        core->revision_save_ms = core->now_ms + REVISION_SAVE_DELAY_MS;
    agent_core_arm_timer(core, core->revision_save_ms);
}

void witness_set_roster(struct agent_core *core, const Roster *roster)
{
    if (message_equal(core->record->roster, roster))
        return;
    field_set_message(&core->record->roster, roster);
    outbox_flush_revision(core);
}
