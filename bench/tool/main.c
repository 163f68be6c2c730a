#include "tool.h"

#include <stdio.h>

size_t parse_count(const char *argument)
{
    char *end;
    size_t count = strtoul(argument, &end, 10);
    if (*end || !count)
        errx(2, "%s is not a count", argument);
    return count;
}

json_t *get_elapsed_ms(uint64_t start_us)
{
    return json_real((double)(clock_get_uptime_us() - start_us) / 1000);
}

void print_json_line(json_t *value)
{
    json_dumpf(value, stdout, JSON_COMPACT);
    json_decref(value);
    putchar('\n');
    fflush(stdout);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name, *usage;
        int argument_count;
        void (*run)(struct event_base *loop, char **arguments);
    } verbs[] = {
        { "floor", "AT-ONCE COUNT DIRECTORY CONTROLLER NODE NODE", 6, run_csi_baseline },
        { "load", "CONNECTIONS SOCKET <requests", 2, run_http_load },
        { "agents", "COUNT DIRECTORY SERVER TOKEN PLUGIN", 5, run_fake_agents },
    };
    for (size_t i = 0; i < ARRAY_SIZE(verbs); i++) {
        if (argc == 2 + verbs[i].argument_count && string_equal(argv[1], verbs[i].name)) {
            verbs[i].run(event_base_new(), argv + 2);
            _exit(0); /* freeing it all would only add to the wait */
        }
    }
    for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
        fprintf(stderr, "usage: berth-bench %s %s\n", verbs[i].name, verbs[i].usage);
    return 2;
}
