#include "agent/runner/task/ports.h"

#include "model/pairs.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>

/* Below the kernel's ephemeral port range, so that an outgoing connection cannot bind the port
 * before the task does. */
static constexpr int FIRST_PORT = 20000;
static constexpr int PORT_COUNT = 12000;

int ports_find_address(char address[INET_ADDRSTRLEN], struct error *err)
{
    struct in_addr found = { htonl(INADDR_LOOPBACK) };
    struct ifaddrs *interfaces = nullptr;
    if (getifaddrs(&interfaces) < 0)
        return error_errno(err, "list the network interfaces");
    for (struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next) {
        if (interface->ifa_addr && interface->ifa_addr->sa_family == AF_INET &&
            (interface->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP) {
            found = ((struct sockaddr_in *)interface->ifa_addr)->sin_addr;
            break;
        }
    }
    freeifaddrs(interfaces);
    inet_ntop(AF_INET, &found, address, INET_ADDRSTRLEN);
    return 0;
}

static bool is_port_free(const struct task_runner_state *runner, uint32_t port)
{
    map_each (struct allocation_runner, allocation, &runner->allocations)
        for (size_t i = 0; i < allocation->spec->group->n_ports; i++)
            if (allocation->ports[i] == port || allocation->spec->group->ports[i]->static_ == port)
                return false;
    struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons((uint16_t)port) };
    cleanup_close int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return bind(fd, (struct sockaddr *)&any, sizeof any) == 0;
}

/* Returns 0 if no port is free. */
static uint32_t find_free_port(const struct task_runner_state *runner)
{
    struct random random = random_create_seeded();
    uint32_t start = (uint32_t)random_get_below(&random, PORT_COUNT);
    for (uint32_t i = 0; i < PORT_COUNT; i++)
        if (is_port_free(runner, FIRST_PORT + (start + i) % PORT_COUNT))
            return FIRST_PORT + (start + i) % PORT_COUNT;
    return 0;
}

int ports_assign(struct allocation_runner *allocation, struct error *err)
{
    const GroupSpec *group = allocation->spec->group;
    for (size_t i = 0; i < group->n_ports; i++) {
        const Port *port = group->ports[i];
        const char *reported_address =
            pairs_get(REPEATED(allocation->report->tasks[0], ports), port->label);
        if (!*allocation->address && ports_find_address(allocation->address, err) < 0 &&
            !reported_address)
            return -1;
        if (reported_address)
            allocation->ports[i] =
                (uint32_t)strtoul(strrchr(reported_address, ':') + 1, nullptr, 10);
        else
            allocation->ports[i] =
                port->static_ ? port->static_ : find_free_port(allocation->runner);
        if (!allocation->ports[i])
            return error_set(err, ERROR_SYSTEM, "no port from %d to %d is free for %s", FIRST_PORT,
                             FIRST_PORT + PORT_COUNT - 1, port->label);
        if (!*allocation->address)
            continue; /* an adopted task keeps running, with the address in its report */
        cleanup_free char *text = xasprintf("%s:%u", allocation->address, allocation->ports[i]);
        repeated_each (TaskStatus, status, allocation->report, tasks)
            pairs_set(status, ports, port->label, text);
    }
    return 0;
}
