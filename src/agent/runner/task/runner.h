/* The runner of task claims. Each claim has an allocation_runner, with one task per group task. */
#pragma once
#include "agent/runner/runner.h"

extern const struct runner task_runner;
