/* The format of the name and settings that the built-in driver stores with each disk. */
#include "core/policy/policy.h"
#include "model/json.h"
#include "model/local_driver.h"
#include "model/pairs.h"

struct metadata_hasher {
    ProtobufCBuffer buffer;
    uint64_t hash;
};

bool disk_metadata_is_key(const char *key)
{
    return string_equal(key, NAME_PARAMETER) || string_equal(key, SPEC_PARAMETER);
}

struct name_key disk_metadata_format_name(const Volume *record)
{
    return name_make_key(record->spec->namespace_, record->spec->name);
}

/* The result borrows from record and from *spec, which is filled in. */
static DiskMetadata borrow_metadata(const Volume *record, VolumeSpec *spec)
{
    *spec = *record->spec;
    spec->namespace_ = spec->name = spec->plugin = spec->external_id = spec->held_elsewhere =
        spec->from_snapshot = spec->snapshot_id = spec->clone = spec->clone_id = "";
    spec->imported = false;
    spec->sensitive = nullptr;

    DiskMetadata metadata = DISK_METADATA__INIT;
    metadata.spec = spec;
    metadata.created_by_berth = volume_is_created_by_berth(record);
    /* used_as is omitted if the capabilities imply it, so that the first mount causes no write. */
    repeated_each (const Capability, capability, spec, capabilities)
        if (capability->attachment_mode != record->used_as)
            metadata.used_as = record->used_as;
    return metadata;
}

/* FNV-1a. */
static void hash_bytes(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes)
{
    struct metadata_hasher *hasher = CONTAINER_OF(buffer, struct metadata_hasher, buffer);
    for (size_t i = 0; i < size; i++)
        hasher->hash = (hasher->hash ^ bytes[i]) * 0x100000001b3;
}

uint64_t disk_metadata_compute_hash(const Volume *record)
{
    VolumeSpec spec;
    DiskMetadata metadata = borrow_metadata(record, &spec);
    struct metadata_hasher hasher = { { hash_bytes }, 0xcbf29ce484222325 };
    protobuf_c_message_pack_to_buffer(&metadata.base, &hasher.buffer);
    return hasher.hash ?: 1;
}

char *disk_metadata_format_json(const Volume *record)
{
    VolumeSpec spec;
    DiskMetadata metadata = borrow_metadata(record, &spec);
    cleanup_free char *json = message_to_json(&metadata, JSON_SPARSE);
    if (strlen(json) <= SPEC_PARAMETER_MAX_BYTES)
        return TAKE(json);
    /* Only these lists can be that long, and the data is usable without them. */
    spec.n_constraints = spec.n_required = spec.n_preferred = spec.n_context = spec.n_parameters =
        spec.n_mutable_parameters = 0;
    return message_to_json(&metadata, JSON_SPARSE);
}

const char *disk_metadata_get_name(const Disk *disk)
{
    return string_or_default(pairs_get(REPEATED(disk, context), NAME_PARAMETER), "");
}

DiskMetadata *disk_metadata_parse(const Disk *disk)
{
    const char *json = string_or_default(pairs_get(REPEATED(disk, context), SPEC_PARAMETER), "");
    struct error ignored;
    return message_from_json(&disk_metadata__descriptor, json, strlen(json), JSON_LENIENT,
                             &ignored);
}

bool disk_metadata_has_newer_name(const struct volume *volume, const Disk *disk)
{
    const char *name = disk_metadata_get_name(disk);
    return *name && volume->metadata.name_state <= DISK_NAME_NEWER &&
           volume->record->state == VOLUME__STATE__READY &&
           !string_equal(name, volume->record->disk_name) &&
           !string_equal(name, disk_metadata_format_name(volume->record).text);
}
