#include "base/memory.h"
#include "base/string_util.h"
#include "base/units.h"
#include "cli/client/change.h"
#include "cli/commands/verbs.h"
#include "model/owner.h"
#include "model/validate.h"

static const struct {
    const char *flag;
    size_t offset;
} string_flags[] = {
    { "plugin", offsetof(VolumeSpec, plugin) },
    { "class", offsetof(VolumeSpec, class_) },
    { "from-snapshot", offsetof(VolumeSpec, from_snapshot) },
    { "clone", offsetof(VolumeSpec, clone) },
    { "adopt", offsetof(VolumeSpec, external_id) },
    { "fs", offsetof(VolumeSpec, fs_type) },
    { "group", offsetof(VolumeSpec, group) },
};

static int read_capability(const struct invocation *invocation, VolumeSpec *spec, struct error *err)
{
    const char *access = invocation_get_flag(invocation, "access");
    if (!access && !invocation_has_flag(invocation, "block"))
        return 0;
    int mode =
        access ? enum_parse(&access_mode__descriptor, access) : ACCESS_MODE__SINGLE_NODE_WRITER;
    if (mode <= 0) {
        cleanup_free char *valid_modes = nullptr;
        for (unsigned i = 1; i < access_mode__descriptor.n_values; i++)
            string_append(&valid_modes, ", ", "%s",
                          ENUM_NAME(access_mode, access_mode__descriptor.values[i].value));
        return error_set(err, ERROR_INVALID, "--access: \"%s\" is none of %s", access, valid_modes);
    }
    Capability *capability = repeated_add(spec, capabilities, MESSAGE_NEW(capability));
    capability->access_mode = (AccessMode)mode;
    capability->attachment_mode = invocation_has_flag(invocation, "block")
                                      ? ATTACHMENT_MODE__BLOCK_DEVICE
                                      : ATTACHMENT_MODE__FILE_SYSTEM;
    return 0;
}

static int read_ownership(const struct invocation *invocation, VolumeSpec *spec, struct error *err)
{
    const char *owner = invocation_get_flag(invocation, "owner");
    const char *mode = invocation_get_flag(invocation, "mode");
    if (!owner && !mode)
        return 0;
    Ownership *ownership = spec->ownership = MESSAGE_NEW(ownership);
    ownership->uid = ownership->gid = -1;
    if (owner && !owner_parse(owner, ownership))
        return error_set_invalid(
            "--owner takes numbers, such as 999 or 999:999, since names differ between hosts");
    unsigned long bits = mode ? strtoul(mode, nullptr, 8) : 0;
    if (mode && (!bits || bits >= UINT32_MAX || mode[strspn(mode, "01234567")]))
        return error_set_invalid("--mode takes an octal number, such as 0750");
    ownership->mode = (uint32_t)bits;
    return 0;
}

static int read_size(const struct invocation *invocation, VolumeSpec *spec, struct error *err)
{
    const char *size = invocation_get_flag(invocation, "size");
    if (size && size_parse(size, &spec->capacity_min, err) < 0)
        return error_wrap(err, "--size");
    if (size && !spec->capacity_min)
        return error_set(err, ERROR_INVALID, "--size must be more than 0");
    return 0;
}

static int read_spec(const struct invocation *invocation, VolumeSpec *spec, struct error *err)
{
    field_set(&spec->name, invocation->arguments[0]);
    for (size_t i = 0; i < ARRAY_SIZE(string_flags); i++)
        field_set((char **)((char *)spec + string_flags[i].offset),
                  invocation_get_flag(invocation, string_flags[i].flag));
    spec->delete_protection = invocation_has_flag(invocation, "protect");
    if (invocation_has_flag(invocation, "topology")) {
        Topology *topology = repeated_add(spec, required, MESSAGE_NEW(topology));
        if (invocation_parse_pairs(invocation, "topology", PAIRS_OF(topology, segments), err) < 0)
            return -1;
    }
    if (read_size(invocation, spec, err) < 0 || read_capability(invocation, spec, err) < 0 ||
        read_ownership(invocation, spec, err) < 0 ||
        invocation_parse_pairs(invocation, "parameter", PAIRS_OF(spec, parameters), err) < 0)
        return -1;
    return validate_volume(spec, err);
}

static int run_create(const struct invocation *invocation, struct error *err)
{
    cleanup_message Manifest *manifest = MESSAGE_NEW(manifest);
    VolumeSpec *spec = repeated_add(manifest, volumes, MESSAGE_NEW(volume_spec));
    cleanup_message Changes *changes = MESSAGE_NEW(changes);
    struct progress progress;
    if (read_spec(invocation, spec, err) < 0 || progress_start(&progress, invocation, err) < 0 ||
        changes_apply(invocation, &progress, manifest, true, changes, err) < 0)
        return -1;
    Change *change = changes->changes[0];
    if (string_equal(change->action, "unchanged") && *change->detail)
        return error_set(err, ERROR_CONFLICT,
                         "volume %s exists already, and differs: %s\nchange it with \"berth volume "
                         "expand\" or \"berth apply\", or choose another name",
                         spec->name, change->detail);
    if (string_equal(change->action, "unchanged"))
        field_set(&change->detail, "it exists already");
    return changes_finish(invocation, &progress, changes, false, err);
}

static const struct flag create_flags[] = {
    { .name = "size", .value = "SIZE", .help = "at least this large, such as 10GiB or 20G" },
    { .name = "plugin", .value = "PLUGIN", .help = "the plugin to use, if there are several" },
    { .name = "class", .value = "CLASS", .help = "take defaults from this class" },
    { .name = "from-snapshot",
      .value = "SNAPSHOT",
      .help = "start with a snapshot's data; SNAPSHOT/VOLUME for one of a group" },
    { .name = "clone", .value = "VOLUME", .help = "start with a copy of a volume's data" },
    { .name = "adopt",
      .value = "HANDLE",
      .help = "register the driver's existing disk with this id" },
    { .name = "fs", .value = "TYPE", .help = "the file system, such as xfs or ext4" },
    { .name = "block", .help = "a raw block device, with no file system" },
    { .name = "access", .value = "MODE", .help = "the access mode (default single-node-writer)" },
    { .name = "owner", .value = "UID[:GID]", .help = "the owner of the volume's root directory" },
    { .name = "mode", .value = "OCTAL", .help = "the root directory's permissions" },
    { .name = "parameter",
      .value = "KEY=VALUE",
      .help = "a driver parameter",
      .is_repeatable = true },
    { .name = "topology",
      .value = "KEY=VALUE",
      .help = "where the disk must be, such as its zone",
      .is_repeatable = true },
    { .name = "group", .value = "NAME", .help = "let jobs pick it as a member of this group" },
    { .name = "protect", .help = "enable delete protection" },
    {},
};

const struct verb volume_create_verbs[] = {
    {
        .name = "volume create",
        .arguments = "NAME",
        .summary = "Create a volume",
        .details = "Returns when the disk exists. If the same volume exists already, that is a "
                   "success; if a different one has the name, nothing changes and it is an error.\n"
                   "Secrets and mount flags do not belong on a command line: put them in a class "
                   "or a volume file, for berth apply.",
        .examples = "berth volume create data --size 1GiB\n"
                    "berth volume create db --class fast --owner 999:999\n"
                    "berth volume create db-test --from-snapshot nightly",
        .flags = create_flags,
        .waits = true,
        .run = run_create,
    },
    {},
};
