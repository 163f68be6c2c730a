/* Nomad's placement constraints, for jobs and volumes. ${meta.KEY} refers to a node's labels. */
#pragma once
#include "base/error.h"
#include "proto/record.pb-c.h"

/* This operator depends on a job's other allocations, so the core enforces it, and here it is
 * always satisfied. A file that sets it to false yields no constraint. */
#define DISTINCT_HOSTS "distinct_hosts"

/* An empty operator means "=". */
bool constraint_is_satisfied(const Constraint *constraint, const Host *host);
/* Rejects an unknown attribute or operator, and a value that is invalid for the operator. */
[[nodiscard]] int constraint_check(const Constraint *constraint, struct error *err);

/* Returns the value of `name`, such as "node.datacenter" or "meta.rack", or nullptr if it is unset.
 * If `host` is nullptr, returns "" for every valid name. */
const char *host_get_attribute(const Host *host, const char *name);
