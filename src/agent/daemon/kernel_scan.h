/* Reads from the kernel which volumes are mounted on this host and what uses them, for
 * agent_core_recover. It runs once, when the agent starts, and blocks. */
#pragma once
#include "agent/state.h"

/* Requires that agent->core has loaded the journal. The caller frees *ret. Any failed read is an
 * error. */
[[nodiscard]] int kernel_scan_host(const struct agent *agent, KernelState **ret, struct error *err);
