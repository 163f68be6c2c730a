/* The address and ports of an allocation's tasks. */
#pragma once
#include "agent/runner/task/state.h"

/* Sets `address` to the host's first non-loopback IPv4 address, or else to 127.0.0.1. */
[[nodiscard]] int ports_find_address(char address[INET_ADDRSTRLEN], struct error *err);
/* Fills allocation->ports: reuses the ports in its report, and picks free ones for the rest. */
[[nodiscard]] int ports_assign(struct allocation_runner *allocation, struct error *err);
