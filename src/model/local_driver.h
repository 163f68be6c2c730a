/* What the built-in driver and the rest of berth agree on beyond CSI. */
#pragma once
#include <stddef.h>

#define DRIVER_NAME "local.berth"

/* Parameters that are stored for the orchestrator, and returned in a listed volume's context. */
#define NAME_PARAMETER "berth.name"
#define SPEC_PARAMETER "berth.spec"
constexpr size_t SPEC_PARAMETER_MAX_BYTES = 16 * 1024;
