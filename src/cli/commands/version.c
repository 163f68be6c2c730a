#include "cli/commands/verbs.h"

#include <stdio.h>

static int run_version(const struct invocation *invocation, struct error *)
{
    puts(invocation->json ? "{\"version\": \"" BERTH_VERSION "\"}" : "berth " BERTH_VERSION);
    return 0;
}

const struct verb version_verbs[] = {
    { .name = "version", .summary = "Print this program's version", .run = run_version },
    {},
};
