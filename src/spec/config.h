/* A daemon's settings. One table defines each setting's flag and its key in the config file. To add
 * one, add a field to proto/config.proto and a row to that table.
 *
 * A daemon calls config_load, then config_set for each of its flags, then config_check. */
#pragma once
#include "base/error.h"
#include "proto/config.pb-c.h"

#define DEFAULT_DATA_DIR "/var/lib/berth"
#define DEFAULT_SOCKET "/run/berth/berth.sock"

enum daemon { DAEMON_SERVER = 1, DAEMON_AGENT = 2, DAEMON_UP = DAEMON_SERVER | DAEMON_AGENT };

struct config_setting {
    const char *flag;     /* without its dashes; every flag takes a value */
    const char *argument; /* for help: "ADDR" */
    const char *help;
    const char *default_value; /* may be nullptr */
    enum daemon daemons;       /* that accept the flag; they may share one file */
};

/* Returns the setting at `index`, in help order, or nullptr past the end. */
const struct config_setting *config_get_setting(size_t index);

/* Loads the defaults, overridden by the file at `path` unless it is nullptr. The caller owns *ret.
 */
[[nodiscard]] int config_load(const char *path, Config **ret, struct error *err);
/* Like config_load, from a file's contents. `name` is used in error messages. */
[[nodiscard]] int config_parse(const char *name, const char *text, size_t size, Config **ret,
                               struct error *err);

/* Applies one flag, such as "node-timeout". --label and --plugin append; the others replace. */
[[nodiscard]] int config_set(Config *config, const char *flag, const char *value,
                             struct error *err);

/* Rejects invalid values and inconsistent combinations. */
[[nodiscard]] int config_check(const Config *config, struct error *err);

/* Returns the plugin with `id`, and first adds it with default settings if it is absent. */
PluginConfig *config_get_or_add_plugin(Config *config, const char *id);
