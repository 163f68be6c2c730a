/* Every field of Nomad's job files, and how berth handles it. A test compares these tables with the
 * one in docs/job-files.md. */
#include "spec/job.h"

#include "base/string_util.h"
#include "spec/volume.h"

#define OF_JOB(member) AT(JobSpec, member), WITHIN(struct job_builder, job, nullptr)
#define OF_GROUP(member) AT(GroupSpec, member), WITHIN(struct job_builder, group, nullptr)
#define OF_TASK(member) AT(TaskSpec, member), WITHIN(struct job_builder, task, nullptr)
#define OF_CAPABILITY WITHIN(VolumeRequest, capability, &capability__descriptor)

#define NO_DISCOVERY "berth has no service discovery or health checks"
#define NO_SECRET_STORE "berth has no secret store for tasks"
#define NO_RESCHEDULING "an allocation stays on an unresponsive node until the node is fenced"
#define OWN_PLACEMENT "berth places work by its volumes and constraints"

/* Decodes a boolean that the file writes as one of two keywords. */
static int decode_choice(struct spec_reader *reader, const struct spec_field *field,
                         struct document_value *value, void *target, struct error *err)
{
    for (int i = 0; i < 2; i++)
        if (string_equal(string_or_default(value->text, ""), field->keywords[i])) {
            *(protobuf_c_boolean *)target = i;
            return 0;
        }
    return reader_fail(reader, value, err, "berth takes only \"%s\" or \"%s\"", field->keywords[0],
                       field->keywords[1]);
}

static int decode_driver(struct spec_reader *reader, const struct spec_field *,
                         struct document_value *value, void *target, struct error *err)
{
    static const char *const drivers[] = {
        [TASK_SPEC__DRIVER__RAW_EXEC] = "raw_exec",
        [TASK_SPEC__DRIVER__DOCKER] = "docker",
        [TASK_SPEC__DRIVER__PODMAN] = "podman",
    };
    for (int i = 0; i <= TASK_SPEC__DRIVER__PODMAN; i++)
        if (string_equal(string_or_default(value->text, ""), drivers[i])) {
            *(int *)target = i;
            return 0;
        }
    return reader_fail(reader, value, err,
                       "berth takes only \"docker\", \"podman\" or \"raw_exec\", which isolates "
                       "nothing");
}

static const struct spec_field restart_fields[] = {
    { "attempts", decode_number, AT(RestartPolicy, attempts), .default_value = "2" },
    { "interval", decode_duration, AT(RestartPolicy, interval_ms), .default_value = "30m" },
    { "delay", decode_duration, AT(RestartPolicy, delay_ms), .default_value = "15s" },
    { "mode", decode_choice, AT(RestartPolicy, fail), .keywords = NAMES("delay", "fail"),
      .default_value = "fail" },
    {},
};

static const struct unsupported_field restart_unsupported[] = {
    { UNSUPPORTED_WARN, NAMES("render_templates"), .reason = "berth has no templates" },
    {},
};

const struct spec_block restart_block = { .type = &restart_policy__descriptor,
                                          .fields = restart_fields,
                                          .unsupported = restart_unsupported };

static const struct spec_field rollout_fields[] = {
    { "max_parallel", decode_number, AT(Rollout, max_parallel), .default_value = "1" },
    { "min_healthy_time", decode_duration, AT(Rollout, min_healthy_ms), .default_value = "10s" },
    {},
};

#define HEALTH_DEFINITION "a task is healthy once it has run for min_healthy_time"

static const struct unsupported_field update_unsupported[] = {
    { UNSUPPORTED_WARN, NAMES("health_check", "healthy_deadline", "progress_deadline", "stagger"),
      .reason = HEALTH_DEFINITION },
    { UNSUPPORTED_WARN, NAMES("auto_revert"),
      .reason = "an update whose tasks fail halts where it is" },
    { UNSUPPORTED_REJECT, NAMES("canary", "auto_promote"),
      .reason = "two versions of a task never share its volumes" },
    {},
};

static const struct spec_block update_block = { .type = &rollout__descriptor,
                                                .fields = rollout_fields,
                                                .unsupported = update_unsupported };

static const struct unsupported_field migrate_unsupported[] = {
    { UNSUPPORTED_WARN, NAMES("health_check", "healthy_deadline"), .reason = HEALTH_DEFINITION },
    {},
};

static const struct spec_block migrate_block = { .type = &rollout__descriptor,
                                                 .fields = rollout_fields,
                                                 .unsupported = migrate_unsupported };

static const struct spec_field ephemeral_disk_fields[] = {
    { "sticky", decode_boolean, AT(EphemeralDisk, sticky) },
    { "migrate", decode_boolean, AT(EphemeralDisk, migrate) },
    {},
};

static const struct unsupported_field ephemeral_disk_unsupported[] = {
    { UNSUPPORTED_WARN, NAMES("size"), .reason = "berth reserves no disk space for it" },
    {},
};

static const struct spec_block ephemeral_disk_block = { .type = &ephemeral_disk__descriptor,
                                                        .fields = ephemeral_disk_fields,
                                                        .unsupported = ephemeral_disk_unsupported };

static const struct spec_field port_fields[] = {
    { "static", decode_number, AT(Port, static_) },
    { "to", decode_number, AT(Port, to) },
    {},
};

static const struct unsupported_field port_unsupported[] = {
    { UNSUPPORTED_REJECT, NAMES("host_network", "ignore_collision"),
      .reason = "a port is one task's, on its host's first address" },
    {},
};

static const struct spec_block port_block = { .type = &port__descriptor,
                                              .label_offset = offsetof(Port, label),
                                              .fields = port_fields,
                                              .unsupported = port_unsupported };

static const struct spec_field network_fields[] = {
    { "mode", decode_string, OF_GROUP(network_mode) },
    { "port", decode_blocks, OF_GROUP(n_ports), .block = &port_block, .is_repeatable = true },
    {},
};

static const struct unsupported_field network_unsupported[] = {
    { UNSUPPORTED_WARN, NAMES("mbits"), .reason = "berth reserves no bandwidth" },
    { UNSUPPORTED_REJECT, NAMES("hostname", "dns", "cni"),
      .reason = "a container has its engine's network settings" },
    {},
};

static const struct spec_block network_block = { .fields = network_fields,
                                                 .unsupported = network_unsupported };

static const struct spec_field request_fields[] = {
    { "type", .decode = decode_volume_type },
    { "source", decode_string, AT(VolumeRequest, source) },
    { "per_alloc", decode_boolean, AT(VolumeRequest, per_alloc) },
    { "read_only", decode_boolean, AT(VolumeRequest, read_only) },
    { ACCESS_MODE_FIELD, OF_CAPABILITY },
    { ATTACHMENT_MODE_FIELD, OF_CAPABILITY },
    { "create", decode_create, AT(VolumeRequest, create) },
    {},
};

static const struct unsupported_field request_unsupported[] = {
    { UNSUPPORTED_REJECT, NAMES("mount_options"),
      .reason = "all holders share one mount, so set them on the volume or in create" },
    { UNSUPPORTED_WARN, NAMES("sticky"), .reason = "an allocation always keeps its volumes" },
    {},
};

static const struct spec_block request_block = { .type = &volume_request__descriptor,
                                                 .label_offset = offsetof(VolumeRequest, label),
                                                 .fields = request_fields,
                                                 .unsupported = request_unsupported };

static const struct spec_field mount_fields[] = {
    { "volume", decode_string, AT(VolumeMount, volume) },
    { "destination", decode_string, AT(VolumeMount, destination) },
    { "read_only", decode_boolean, AT(VolumeMount, read_only) },
    { "sub_path", decode_string, AT(VolumeMount, sub_path) },
    {},
};

static const struct unsupported_field mount_unsupported[] = {
    { UNSUPPORTED_REJECT, NAMES("propagation_mode"), .reason = "a task's mounts are private",
      .allowed_value = "private" },
    { UNSUPPORTED_REJECT, NAMES("selinux_label"),
      .reason = "set a context in the volume's mount_flags" },
    {},
};

static const struct spec_block mount_block = { .type = &volume_mount__descriptor,
                                               .fields = mount_fields,
                                               .unsupported = mount_unsupported };

static const struct spec_field config_fields[] = {
    { "image", decode_string, OF_TASK(image) },
    { "command", decode_string, OF_TASK(command) },
    { "args", decode_strings, OF_TASK(n_args) },
    { "entrypoint", decode_strings, OF_TASK(n_entrypoint) },
    { "ports", decode_strings, OF_TASK(n_ports) },
    {},
};

static const struct unsupported_field config_unsupported[] = {
    { UNSUPPORTED_WARN,
      NAMES("image_pull_timeout", "auth_soft_fail", "advertise_ipv6_address", "labels", "logging",
            "healthchecks", "oom_score_adj"),
      .reason = "the engine's own settings apply" },
    { UNSUPPORTED_REJECT, NAMES("network_mode", "port_map"),
      .reason = "use the group's network block" },
    { UNSUPPORTED_REJECT, NAMES("volumes", "mount", "mounts", "volume_driver", "tmpfs", "devices"),
      .reason = "use a volume block and volume_mount" },
    { UNSUPPORTED_REJECT, NAMES("auth"), .reason = "log the host's engine in to the registry" },
    { UNSUPPORTED_REJECT,
      NAMES("privileged", "cap_add", "cap_drop", "security_opt", "readonly_rootfs", "group_add",
            "ipc_mode", "pid_mode", "uts_mode", "userns_mode", "userns", "runtime", "init",
            "interactive", "tty", "work_dir", "working_dir", "hostname", "extra_hosts",
            "dns_servers", "dns_options", "dns_search_domains", "network_aliases", "ipv4_address",
            "ipv6_address", "mac_address", "shm_size", "sysctl", "ulimit", "pids_limit",
            "cpu_hard_limit", "cpu_cfs_period", "cpuset_cpus", "memory_hard_limit", "storage_opt",
            "force_pull", "load", "denied_envvars", "cgroup_v1_override", "cgroup_v2_override"),
      .reason = "run such a container with Compose and berth's volume driver" },
    {},
};

static const struct spec_block config_block = { .fields = config_fields,
                                                .unsupported = config_unsupported };

static const struct spec_field resources_fields[] = {
    { "cpu", decode_number, OF_TASK(cpu_mhz), .default_value = "100" },
    { "memory", decode_number, OF_TASK(memory_mib), .default_value = "300" },
    {},
};

static const struct unsupported_field resources_unsupported[] = {
    { UNSUPPORTED_WARN, NAMES("disk", "iops", "secrets"), .reason = "berth reserves none" },
    { UNSUPPORTED_REJECT, NAMES("memory_max"), .reason = "set memory to the limit" },
    { UNSUPPORTED_REJECT, NAMES("network"), .reason = "use the group's network block" },
    { UNSUPPORTED_REJECT, NAMES("cores", "numa", "device"),
      .reason = "berth assigns no cores or devices" },
    {},
};

static const struct spec_block resources_block = { .fields = resources_fields,
                                                   .unsupported = resources_unsupported };

static const struct spec_field logs_fields[] = {
    { "max_files", decode_number, OF_TASK(log_files), .default_value = "10" },
    { "max_file_size", decode_number, OF_TASK(log_file_mib), .default_value = "10" },
    {},
};

static const struct unsupported_field logs_unsupported[] = {
    { UNSUPPORTED_REJECT, NAMES("disabled"), .reason = "a task's output is always kept" },
    {},
};

static const struct spec_block logs_block = { .fields = logs_fields,
                                              .unsupported = logs_unsupported };

#define CONSTRAINT_FIELD                                                                           \
    "constraint", decode_constraints, OF_GROUP(n_constraints), .is_repeatable = true
#define META_FIELD "meta", decode_pairs, OF_TASK(n_meta)
#define RESTART_FIELD "restart", decode_block, OF_TASK(restart), .block = &restart_block
#define UPDATE_FIELD "update", decode_block, OF_GROUP(update), .block = &update_block
#define MIGRATE_FIELD "migrate", decode_block, OF_GROUP(migrate), .block = &migrate_block

static const struct spec_field task_fields[] = {
    { "driver", decode_driver, OF_TASK(driver) },
    { "config", decode_block, .block = &config_block },
    { "env", decode_pairs, OF_TASK(n_env) },
    { "user", decode_string, OF_TASK(user) },
    { "volume_mount", decode_blocks, OF_TASK(n_mounts), .block = &mount_block,
      .is_repeatable = true },
    { "kill_timeout", decode_duration, OF_TASK(kill_timeout_ms), .default_value = "5s" },
    { "kill_signal", decode_string, OF_TASK(kill_signal) },
    { "resources", decode_block, .block = &resources_block },
    { "logs", decode_block, .block = &logs_block },
    { RESTART_FIELD },
    { CONSTRAINT_FIELD },
    { META_FIELD },
    {},
};

static const struct unsupported_field task_unsupported[] = {
    { UNSUPPORTED_WARN, NAMES("service", "shutdown_delay", "consul"), .reason = NO_DISCOVERY },
    { UNSUPPORTED_WARN, NAMES("affinity", "scaling"), .reason = OWN_PLACEMENT },
    { UNSUPPORTED_WARN, NAMES("action"), .reason = "berth runs no commands inside a task" },
    { UNSUPPORTED_REJECT, NAMES("template", "artifact", "dispatch_payload"),
      .reason = "put the files in the image or on a volume" },
    { UNSUPPORTED_REJECT, NAMES("vault", "identity", "secret"), .reason = NO_SECRET_STORE },
    { UNSUPPORTED_REJECT, NAMES("lifecycle", "leader", "kind", "schedule"),
      .reason = "a group's tasks start and stop together" },
    { UNSUPPORTED_REJECT, NAMES("csi_plugin"), .reason = PLUGINS_ARE_NOT_JOBS },
    {},
};

const struct spec_block task_block = { .fields = task_fields, .unsupported = task_unsupported };

static const struct spec_field group_fields[] = {
    { "count", decode_number, OF_GROUP(count), .default_value = "1" },
    { "volume", decode_blocks, OF_GROUP(n_volumes), .block = &request_block,
      .is_repeatable = true },
    { "network", decode_block, .block = &network_block },
    { "ephemeral_disk", decode_block, OF_GROUP(ephemeral_disk), .block = &ephemeral_disk_block },
    { UPDATE_FIELD },
    { MIGRATE_FIELD },
    { RESTART_FIELD },
    { CONSTRAINT_FIELD },
    { META_FIELD },
    { "task", decode_tasks, .is_repeatable = true, .is_decoded_last = true },
    {},
};

static const struct unsupported_field group_unsupported[] = {
    { UNSUPPORTED_WARN, NAMES("service", "shutdown_delay", "consul"), .reason = NO_DISCOVERY },
    { UNSUPPORTED_WARN, NAMES("affinity", "spread", "scaling", "reschedule"),
      .reason = OWN_PLACEMENT },
    { UNSUPPORTED_WARN,
      NAMES("disconnect", "max_client_disconnect", "stop_after_client_disconnect",
            "prevent_reschedule_on_lost"),
      .reason = NO_RESCHEDULING },
    { UNSUPPORTED_REJECT, NAMES("vault", "secret"), .reason = NO_SECRET_STORE },
    {},
};

const struct spec_block group_block = { .fields = group_fields, .unsupported = group_unsupported };

static const struct spec_field job_fields[] = {
    { "id", decode_string, OF_JOB(name) },
    { "namespace", decode_string, OF_JOB(namespace_) },
    { "type", decode_choice, OF_JOB(batch), .keywords = NAMES("service", "batch") },
    { "datacenters", decode_strings, OF_JOB(n_datacenters) },
    { UPDATE_FIELD },
    { MIGRATE_FIELD },
    { CONSTRAINT_FIELD },
    { META_FIELD },
    { "group", decode_groups, .is_repeatable = true, .is_decoded_last = true },
    { "task", decode_ungrouped_tasks, .is_repeatable = true, .is_decoded_last = true },
    {},
};

static const struct unsupported_field job_unsupported[] = {
    { UNSUPPORTED_WARN, NAMES("name", "ui"), .reason = "berth shows a job by its label or id" },
    { UNSUPPORTED_WARN, NAMES("region"), .reason = "a cluster is one region",
      .allowed_value = "global" },
    { UNSUPPORTED_WARN, NAMES("priority", "all_at_once", "affinity", "spread", "reschedule"),
      .reason = OWN_PLACEMENT },
    { UNSUPPORTED_WARN, NAMES("consul_token"), .reason = NO_DISCOVERY },
    { UNSUPPORTED_REJECT, NAMES("node_pool"), .reason = "label the nodes and use a constraint",
      .allowed_value = "default" },
    { UNSUPPORTED_REJECT, NAMES("periodic", "parameterized", "multiregion"),
      .reason = "a job starts immediately, in one cluster; a systemd timer can start `berth run`" },
    { UNSUPPORTED_REJECT, NAMES("vault", "vault_token", "secret"), .reason = NO_SECRET_STORE },
    {},
};

const struct spec_block job_block = { .fields = job_fields, .unsupported = job_unsupported };
