/* berth doctor's check for local volumes of Docker and Podman that shadow a berth volume. */
#include "agent/runner/docker_plugin/name_encoding.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "base/system/process.h"
#include "cli/client/client.h"
#include "cli/commands/doctor/doctor.h"
#include "model/message.h"
#include "proto/api.pb-c.h"

#include <unistd.h>

static const struct container_engine {
    const char *program;
    const char *marker_path; /* exists if the engine may use berth on this host */
    const char *global_flag;
} ENGINES[] = {
    { "docker", "/var/run/docker.sock", "--host=unix:///var/run/docker.sock" },
    { "podman", "/etc/containers/containers.conf.d/berth.conf", "--log-level=error" },
};

static void check_engine(struct doctor_report *report, const struct container_engine *engine,
                         const VolumeList *volumes)
{
    const char *argv[] = { "timeout", "20", engine->program, engine->global_flag,
                           "volume",  "ls", "--quiet",       "--filter=driver=local",
                           nullptr };
    struct error err;
    cleanup_free char *output = nullptr;
    if (process_run(&(struct process_command){ .argv = argv }, &output, &err) < 0) {
        cleanup_free char *fix = xasprintf("%s volume ls", engine->program);
        doctor_report_warning(report, engine->program, fix, "cannot list its local volumes: %s",
                              err.text);
        return;
    }
    cleanup_map struct map local_names = {};
    for (char *remainder = output, *name; (name = strsep(&remainder, "\n"));)
        map_put(&local_names, name, name);
    size_t shadowed_count = 0;
    repeated_each (const VolumeSummary, volume, volumes, items) {
        cleanup_free char *name = name_encoding_encode(volume->namespace_, volume->name);
        if (!name || !map_get(&local_names, name))
            continue;
        shadowed_count++;
        cleanup_free char *fix = xasprintf("copy what you need from the local volume, then run: %s "
                                           "volume rm %s",
                                           engine->program, name);
        doctor_report_problem(report, engine->program, fix,
                              "its local volume %s shadows berth's volume of that name", name);
    }
    if (!shadowed_count)
        doctor_report_ok(report, engine->program, "no local volume shadows a berth volume");
}

void doctor_check_engines(struct doctor_report *report)
{
    cleanup_message VolumeList *volumes = nullptr;
    for (size_t i = 0; i < ARRAY_SIZE(ENGINES); i++) {
        if (access(ENGINES[i].marker_path, F_OK) != 0)
            continue;
        struct error err;
        volumes = volumes ?: client_list("/v1/volumes?namespace=*", &volume_list__descriptor, &err);
        if (volumes)
            check_engine(report, &ENGINES[i], volumes);
        else
            doctor_report_warning(report, ENGINES[i].program, "berth volume list",
                                  "cannot compare its volumes with berth's: %s", err.text);
    }
}
