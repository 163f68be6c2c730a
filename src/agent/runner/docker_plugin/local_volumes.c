#include "agent/runner/docker_plugin/local_volumes.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "base/string_vector.h"

#include <dirent.h>
#include <jansson.h>

static char *get_volumes_directory()
{
    json_t *config = json_load_file("/etc/docker/daemon.json", 0, nullptr);
    const char *data_root = json_string_value(json_object_get(config, "data-root"));
    char *path = xasprintf("%s/volumes", string_or_default(data_root, "/var/lib/docker"));
    json_decref(config);
    return path;
}

struct vector local_volumes_read_names()
{
    struct vector names = {};
    cleanup_free char *path = get_volumes_directory();
    DIR *directory = opendir(path);
    if (!directory)
        return names;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (*entry->d_name != '.' && (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN))
            string_vector_append(&names, entry->d_name);
    closedir(directory);
    return names;
}
