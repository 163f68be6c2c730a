/* Joins exported volumes with their claims, secrets and attachments, and with each other. */
#include "spec/import/import.h"

#include "base/string_util.h"
#include "model/disk_identity.h"
#include "model/validate.h"

#include <ctype.h>

/* The combined state of all objects that refer to one disk. */
struct imported_disk {
    const struct imported_object *imported, *deleting_volume;
    const char *holder;
};

static struct imported_disk *get_or_add_disk(struct map *disks, const struct import *import,
                                             const VolumeSpec *spec)
{
    if (!*spec->external_id)
        return nullptr;
    cleanup_free char *key =
        disk_identity_get_key(string_or_default(spec->driver, spec->plugin), spec->external_id);
    struct imported_disk *disk = map_get(disks, key);
    if (!disk) {
        disk = xcalloc(1, sizeof *disk);
        disk->holder = map_get(&import->attachments, key);
        map_put(disks, key, disk);
    }
    return disk;
}

static void update_disk(const struct import *import, const struct imported_object *volume,
                        struct imported_disk *disk)
{
    if (volume->is_reclaimable && !disk->deleting_volume)
        disk->deleting_volume = volume;
    if (volume->pv_name && !disk->holder)
        disk->holder = map_get(&import->attachments, volume->pv_name);
    if (volume->is_claimed && !disk->holder) {
        cleanup_free char *claim =
            import_make_claim_key(volume->spec->namespace_, volume->spec->name);
        disk->holder = map_get(&import->attachments, claim);
    }
}

/* data-db-0 becomes data-db[0]. */
static void convert_ordinal_to_index(VolumeSpec *spec)
{
    const char *dash = strrchr(spec->name, '-');
    if (dash && isdigit((unsigned char)dash[1]) && (dash[1] != '0' || !dash[2]) &&
        !dash[1 + strspn(dash + 1, "0123456789")])
        field_take(&spec->name,
                   xasprintf("%.*s[%s]", (int)(dash - spec->name), spec->name, dash + 1));
}

/* Marks the claim as matched, so that claims without a volume can be reported. */
static void match_claim(struct import *import, struct imported_object *volume)
{
    struct imported_object *claim =
        volume->pv_name ? map_get(&import->claims, volume->pv_name) : nullptr;
    if (claim)
        claim->is_claimed = true;
    if (claim && !volume->is_claimed && !volume->is_released) {
        field_set(&volume->spec->name, claim->spec->name);
        field_set(&volume->spec->namespace_, claim->spec->namespace_);
        volume->is_claimed = true;
    }
}

static int copy_secret(const struct import *import, struct imported_object *target,
                       enum secret_use use, struct error *err)
{
    const struct imported_object *secret = map_get(&import->secrets, target->secrets[use]);
    if (!secret)
        return error_set_invalid(
            "its Secret %s is not in the export: add secret to the kinds that kubectl "
            "gets, with --all-namespaces",
            target->secrets[use]);
    if (secret->error_message)
        return error_set_invalid("its Secret %s cannot be used: %s", target->secrets[use],
                                 secret->error_message);
    if (!target->spec->sensitive)
        target->spec->sensitive = MESSAGE_NEW(sensitive);
    size_t *count = (size_t *)((char *)target->spec->sensitive + secret_kinds[use].offset);
    repeated_replace(count, count + 1, REPEATED(secret->spec->sensitive, secrets));
    return 0;
}

static int resolve_object(const struct import *import, struct imported_object *imported,
                          struct imported_disk *disk, struct error *err)
{
    const struct imported_object *deleting_volume = imported->is_reclaimable ? imported
                                                    : disk                   ? disk->deleting_volume
                                                                             : nullptr;
    if (deleting_volume)
        return error_set_invalid(
            "Kubernetes would still destroy its disk, since the reclaim policy is not "
            "Retain. Run kubectl patch pv %.253s -p "
            "'{\"spec\":{\"persistentVolumeReclaimPolicy\":\"Retain\"}}' and export again",
            deleting_volume->pv_name);
    if (disk && disk->imported)
        return error_set_invalid("it is the same disk as %s, which is imported as %s",
                                 disk->imported->title, disk->imported->spec->name);
    for (int use = 0; use < SECRET_USE_COUNT; use++)
        if (imported->secrets[use] && copy_secret(import, imported, use, err) < 0)
            return -1;
    if (disk && disk->holder)
        field_set(&imported->spec->held_elsewhere, disk->holder);
    if (disk)
        disk->imported = imported;
    return 0;
}

static void reject_unmatched_claims(struct import *import)
{
    list_each (struct map_entry, entry, &import->claims.entries, link) {
        struct imported_object *claim = entry->value;
        if (claim->is_claimed)
            continue;
        claim->error_message =
            xasprintf("its PersistentVolume %.253s is not in the export: add pv to "
                      "the kinds that kubectl gets",
                      entry->key);
        vector_append(&import->objects, map_remove(&import->claims, entry->key));
    }
}

int import_resolve(struct import *import, struct spec_reader *reader, bool stateful_sets,
                   struct error *err)
{
    struct map disks = {};
    vector_each (struct imported_object, imported, &import->objects) {
        match_claim(import, imported);
        struct imported_disk *disk = get_or_add_disk(&disks, import, imported->spec);
        if (disk)
            update_disk(import, imported, disk);
        if (imported->is_claimed && stateful_sets)
            convert_ordinal_to_index(imported->spec);
    }
    int result = 0;
    vector_each (struct imported_object, imported, &import->objects) {
        struct error reason;
        if (result < 0 || imported->error_message)
            continue;
        if (resolve_object(import, imported, get_or_add_disk(&disks, import, imported->spec),
                           &reason) < 0)
            imported->error_message = xstrdup(reason.text);
        if (imported->spec->sensitive)
            result = reader_account_memory(reader, imported->spec->sensitive, err);
    }
    reject_unmatched_claims(import);
    map_each (struct imported_disk, disk, &disks)
        free(disk);
    map_done(&disks);
    return result;
}
