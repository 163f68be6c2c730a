#include "agent/runner/docker_plugin/name_conflict.h"

#include "agent/runner/docker_plugin/catalog.h"
#include "agent/runner/docker_plugin/request.h"
#include "base/log.h"

static void on_local_names_read(struct docker_request *request)
{
    struct docker_plugin *plugin = request->plugin;
    vector_each (const char, name, &request->local_names) {
        const EngineName *entry = catalog_find(plugin, name);
        if (!entry || entry->unverified || map_get(&plugin->shadowed_names, name))
            continue;
        map_put(&plugin->shadowed_names, name, plugin);
        log_warning("Docker's local volume %s shadows berth's volume of that name, so containers "
                    "do not get berth's data; copy what you need from it, then run: docker volume "
                    "rm %s",
                    name, name);
    }
    docker_request_respond(request, nullptr);
}

void name_conflict_start_check(struct docker_plugin *plugin)
{
    docker_request_read_local_names(docker_request_new(plugin, nullptr, false),
                                    on_local_names_read);
}
