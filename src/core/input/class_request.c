/* Applying and deleting a class. */
#include "core/input/input.h"
#include "core/object/object.h"
#include "core/policy/policy.h"
#include "core/request.h"
#include "core/runtime/runtime.h"
#include "model/validate.h"

static void refresh_secrets_copy(struct core *core, struct object *owner, VolumeSpec *spec,
                                 const char *class_key)
{
    Sensitive current = secrets_resolve(core, spec, class_key);
    if (secrets_are_equal(&current, spec->sensitive))
        return;
    Sensitive *fresh = message_copy(&current); /* current borrows the old one's mount flags */
    message_free(spec->sensitive);
    spec->sensitive = fresh;
    object_mark_dirty(core, owner);
    transaction_split_if_full(core);
}

static void refresh_secrets_copies(struct core *core, const char *key)
{
    map_each (struct volume, volume, &core->volumes)
        if (string_equal(volume->record->secrets_class, key))
            refresh_secrets_copy(core, &volume->object, volume->record->spec, key);
    map_each (struct snapshot, snapshot, &core->snapshots)
        repeated_each (SnapshotMember, member, snapshot->record, members)
            if (string_equal(member->secrets_class, key))
                refresh_secrets_copy(core, &snapshot->object, member->spec, key);
}

/* Call before `class` is replaced by `next`, or deleted if `next` is nullptr. */
static void propagate_class_secrets(struct core *core, const struct class *class,
                                    const VolumeSpec *next)
{
    const VolumeSpec *now = class->record;
    struct name_key key = class_format_key(class);
    bool keeps_secrets = next && secrets_are_present(next->sensitive) &&
                         string_equal(next->plugin, now->plugin) &&
                         string_equal(next->driver, now->driver);
    /* Otherwise the volumes would fall back to the secrets that they were created with. */
    if (!keeps_secrets && secrets_are_present(now->sensitive))
        refresh_secrets_copies(core, key.text);
    if (!next || secrets_are_equal(now->sensitive, next->sensitive))
        return;
    list_each (struct volume, volume, &core->pending_volumes, pending_link)
        if (string_equal(volume->record->secrets_class, key.text))
            volume_retry_all_steps(core, volume);
}

int class_apply(struct core *core, const VolumeSpec *spec, const struct apply_options *options,
                struct apply_result *ret, struct error *err)
{
    if (validate_class(spec, err) < 0)
        return -1;
    struct name_key key = name_make_key(string_or_default(spec->namespace_, ""), spec->name);
    struct class *class = map_get(&core->classes, key.text);
    if (class && message_equal(class->record, spec))
        return apply_result_set(ret, APPLIED_UNCHANGED, nullptr);
    apply_result_set(ret, class ? APPLIED_UPDATED : APPLIED_CREATED, nullptr);
    if (options->dry_run)
        return 0;
    if (class) {
        propagate_class_secrets(core, class, spec);
        field_set_message(&class->record, spec);
    } else {
        class = class_add(core, message_copy(spec));
    }
    object_mark_dirty(core, &class->object);
    jobs_retry_placement(core);
    return 0;
}

void class_delete(struct core *core, struct class *class)
{
    propagate_class_secrets(core, class, nullptr);
    object_erase(core, &class->object);
    transaction_end(core);
    map_remove(&core->classes, name_make_key(class->record->namespace_, class->record->name).text);
    class_free(class);
}
