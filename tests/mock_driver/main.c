#include "mock_driver.h"

#include "base/file.h"

#include <fcntl.h>
#include <getopt.h>
#include <signal.h>

static const char usage[] =
    "usage: berth-test-driver --dir DIR [--node NAME[:ZONE]]... [OPTION]...\n"
    "  --name NAME            the driver's name (cloud.test)\n"
    "  --mounts               bind DIR/data/ID for real\n"
    "  --without A,B...       controller topology group-snapshots online create attach list\n"
    "                         capacity snapshots clone expand list-attachments condition get\n"
    "                         modify stage stats node-expand\n"
    "  --with A,B...          offline read-only writer-modes mount-group\n"
    "  --attach-ms N          how long an attach takes; likewise --detach-ms\n"
    "  --max-volumes N        the attach limit of each node\n"
    "  --page-size N          of ListVolumes (500)\n"
    "  --snapshot-polls N     repeats until a snapshot is ready\n"
    "  --capacity-bytes N     the capacity that it reports, and its largest disk (1 PiB)\n"
    "  --secret KEY=VALUE     required in every call that can carry secrets\n"
    "  --quiet                keep no history of calls\n";

static int set_option(struct mock_driver *driver, int option, struct vector *nodes,
                      struct error *err)
{
    int64_t *const numbers[] = { &driver->attach_ms,      &driver->detach_ms,
                                 &driver->max_volumes,    &driver->page_size,
                                 &driver->snapshot_polls, &driver->capacity_bytes };
    char *end;
    switch (option) {
    case 'd':
        driver->directory = optarg;
        return *optarg == '/' ? 0 : error_set(err, ERROR_INVALID, "--dir must be absolute");
    case 'n':
        vector_append(nodes, optarg);
        return 0;
    case 'N':
        driver->name = optarg;
        return 0;
    case 's':
        driver->secret = optarg;
        return 0;
    case 'm':
        driver->mounts = true;
        return 0;
    case 'q':
        driver->quiet = true;
        return 0;
    case 'w':
    case 'W':
        return mock_set_features(driver, optarg, option == 'w', err);
    case '0' ... '5':
        *numbers[option - '0'] = strtoll(optarg, &end, 10);
        return *optarg && !*end ? 0 : error_set(err, ERROR_INVALID, "%s is not a number", optarg);
    default:
        return error_set(err, ERROR_INVALID, "bad arguments");
    }
}

static int parse_arguments(struct mock_driver *driver, int argc, char **argv, struct error *err)
{
    static const struct option options[] = {
        { "dir", 1, nullptr, 'd' },
        { "node", 1, nullptr, 'n' },
        { "name", 1, nullptr, 'N' },
        { "secret", 1, nullptr, 's' },
        { "mounts", 0, nullptr, 'm' },
        { "quiet", 0, nullptr, 'q' },
        { "with", 1, nullptr, 'w' },
        { "without", 1, nullptr, 'W' },
        { "attach-ms", 1, nullptr, '0' },
        { "detach-ms", 1, nullptr, '1' },
        { "max-volumes", 1, nullptr, '2' },
        { "page-size", 1, nullptr, '3' },
        { "snapshot-polls", 1, nullptr, '4' },
        { "capacity-bytes", 1, nullptr, '5' },
        { nullptr, 0, nullptr, 0 },
    };
    memset(driver->has, true, sizeof driver->has);
    mock_set_features(driver, "offline,read-only,writer-modes,mount-group", false, err);
    cleanup_vector struct vector nodes = {};
    for (int option; (option = getopt_long(argc, argv, "", options, nullptr)) != -1;)
        if (set_option(driver, option, &nodes, err) != 0)
            return -1;
    if (!driver->directory || optind != argc)
        return error_set(err, ERROR_INVALID, "bad arguments");
    driver->has[ONLINE] &= !driver->has[OFFLINE];
    driver->has[GROUP_SNAPSHOTS] &= driver->has[SNAPSHOTS] && driver->has[CONTROLLER];

    struct mock_node *node;
    if (file_make_directories(driver->directory, 0755, err) != 0 ||
        mock_add_node(driver, "", "", &node, err) != 0)
        return -1;
    vector_each (char, text, &nodes) {
        char *zone = text;
        const char *name = strsep(&zone, ":");
        if (mock_add_node(driver, name, string_or_default(zone, "a"), &node, err) != 0)
            return -1;
    }
    return 0;
}

static void on_signal(evutil_socket_t, short, void *loop)
{
    event_base_loopbreak(loop);
}

static int serve_until_sigterm(struct mock_driver *driver, struct error *err)
{
    struct event *stop = evsignal_new(driver->loop, SIGTERM, on_signal, driver->loop);
    event_add(stop, nullptr);
    struct mock_control *control;
    int status = mock_control_open(driver, &control, err); /* last: its socket signals readiness */
    if (status == 0) {
        event_base_dispatch(driver->loop);
        mock_control_free(control);
    }
    event_free(stop);
    return status;
}

int main(int argc, char **argv)
{
    struct event_config *settings = event_config_new();
    event_config_set_flag(settings, EVENT_BASE_FLAG_PRECISE_TIMER);
    struct mock_driver driver = { .loop = event_base_new_with_config(settings),
                                  .name = "cloud.test",
                                  .page_size = 500,
                                  .capacity_bytes = INT64_C(1) << 50,
                                  .own_namespace_fd =
                                      open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC),
                                  .violations = json_array() };
    event_config_free(settings);
    struct error err;
    int status = parse_arguments(&driver, argc, argv, &err) != 0
                     ? 2
                     : serve_until_sigterm(&driver, &err) != 0;
    if (status)
        fprintf(stderr, "berth-test-driver: %s\n%s", err.text, status == 2 ? usage : "");
    mock_driver_done(&driver);
    event_base_free(driver.loop);
    return status;
}
