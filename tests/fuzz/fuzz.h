/* Checks shared by the fuzz targets, which scripts/fuzz runs. */
#pragma once
#include "model/constraint.h"
#include "model/message.h"
#include "model/validate.h"
#include "spec/spec.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void check_manifest(const Manifest *manifest)
{
    struct error err;
    cleanup_message Manifest *received = message_copy(manifest);
    Host host = HOST__INIT;
    host.name = "web-12";
    host.datacenter = "1.2.3-beta";
    repeated_each (VolumeSpec, volume, received, volumes)
        assert(validate_volume(volume, &err) == 0);
    repeated_each (VolumeSpec, class, received, classes)
        assert(validate_class(class, &err) == 0);
    repeated_each (JobSpec, job, received, jobs) {
        assert(validate_job(job, &err) == 0);
        repeated_each (GroupSpec, group, job, groups)
            repeated_each (Constraint, constraint, group, constraints)
                constraint_is_satisfied(constraint, &host);
    }
}

/* A file is either rejected as invalid, or yields a manifest that passes the server's
 * validation. */
static inline void check_file(const uint8_t *data, size_t size)
{
    cleanup_spec struct spec spec = {};
    struct spec_options options = { .stateful_sets = size % 2 };
    struct error err = {};
    if (spec_read(&spec, "f", (const char *)data, size, &options, &err) < 0 ||
        spec_finish(&spec, &options, &err) < 0)
        assert(err.code == ERROR_INVALID && *err.text);
    else
        check_manifest(spec.manifest);
}
