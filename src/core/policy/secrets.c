/* A volume that inherited its secrets from a class looks up the class's at each call, and falls
 * back to its own copy if the class has none for it. A volume that inherited none never gets any:
 * its creator was not checked for parameters that could redirect them. */
#include "core/policy/policy.h"
#include "model/redact.h"

static constexpr size_t SENT_SECRETS_MAX_BYTES = 64 << 10;

static Sensitive omit_mount_flags(const Sensitive *sensitive)
{
    Sensitive secrets = sensitive ? *sensitive : (Sensitive)SENSITIVE__INIT;
    secrets.n_mount_flags = 0;
    return secrets;
}

bool secrets_are_equal(const Sensitive *a, const Sensitive *b)
{
    Sensitive first = omit_mount_flags(a), second = omit_mount_flags(b);
    return message_equal(&first, &second);
}

bool secrets_are_present(const Sensitive *sensitive)
{
    return !secrets_are_equal(sensitive, nullptr);
}

/* A class's secrets must not reach another plugin. */
static bool can_use_class_secrets(const struct core *core, const VolumeSpec *class,
                                  const VolumeSpec *spec)
{
    if (!string_is_empty(class->plugin) && !string_equal(class->plugin, spec->plugin))
        return false;
    if (!string_is_empty(class->driver) &&
        !string_equal(class->driver, string_or_default(plugin_get_driver(core, spec->plugin), "")))
        return false;
    return secrets_are_present(class->sensitive);
}

Sensitive secrets_resolve(const struct core *core, const VolumeSpec *spec, const char *class_key)
{
    Sensitive copy = spec->sensitive ? *spec->sensitive : (Sensitive)SENSITIVE__INIT;
    const struct class *class =
        string_is_empty(class_key) ? nullptr : map_get(&core->classes, class_key);
    if (!class || !can_use_class_secrets(core, class->record, spec))
        return copy;
    Sensitive current = *class->record->sensitive;
    repeated_borrow(&current, mount_flags, &copy, mount_flags);
    return current;
}

bool secrets_record_sent(const struct core *core, struct attachment *attachment)
{
    const Volume *record = attachment->volume->record;
    Sensitive current = secrets_resolve(core, record->spec, record->secrets_class);
    Sensitive **given = &attachment->record->sent_secrets;
    /* Bounds the record of a step that keeps failing while its secrets keep changing. */
    if (*given && protobuf_c_message_get_packed_size(&(*given)->base) > SENT_SECRETS_MAX_BYTES)
        message_free(TAKE(*given));
    return redact_merge_sensitive(given, &current);
}

char *secrets_mask(const struct core *core, const struct volume *volume, const char *condition,
                   bool by_driver)
{
    if (string_is_empty(condition))
        return nullptr;
    const Volume *record = volume->record;
    Sensitive current = secrets_resolve(core, record->spec, record->secrets_class);
    cleanup_message Sensitive *all = nullptr;
    redact_merge_sensitive(&all, &current);
    redact_merge_sensitive(&all, record->spec->sensitive);
    redact_merge_sensitive(&all, record->last_sent_secrets);
    repeated_each (const Attachment, attachment, record, attachments)
        redact_merge_sensitive(&all, attachment->sent_secrets);
    if (by_driver && all && all->n_secret_files)
        return xstrdup("abnormal; the driver's message could quote a secret file, so see its log");
    return redact_text(condition, all);
}

struct name_key class_format_key(const struct class *class)
{
    return name_make_key(class->record->namespace_, class->record->name);
}

static void bind_to_class_if_equal(const struct core *core, Volume *record)
{
    const VolumeSpec *spec = record->spec;
    const struct class *class = class_find(core, spec->namespace_, spec->class_);
    if (class && secrets_are_present(spec->sensitive) &&
        secrets_are_equal(spec->sensitive, class->record->sensitive))
        field_set(&record->secrets_class, class_format_key(class).text);
}

void secrets_record_origin(const struct core *core, Volume *record, const VolumeSpec *request)
{
    if (secrets_are_present(request->sensitive))
        field_set(&record->secrets_class, nullptr);
    else if (!record->own_secrets && string_is_empty(record->secrets_class))
        bind_to_class_if_equal(core, record);
    record->own_secrets =
        string_is_empty(record->secrets_class) && secrets_are_present(record->spec->sensitive);
}
