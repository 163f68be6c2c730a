/* The report and the host checks of berth doctor. All checks are read-only. */
#pragma once
#include "base/error.h"
#include "base/map.h"
#include "proto/doctor.pb-c.h"

struct doctor_report {
    const char *data_dir; /* absolute, and without symbolic links if it exists */
    Diagnoses *diagnoses;
};

/* Appends a diagnosis. `fix` is nullptr for an OK verdict. */
PRINTF_LIKE(5)
void doctor_report_add(struct doctor_report *report, const char *check, Diagnosis__Verdict verdict,
                       const char *fix, const char *format, ...);
#define doctor_report_ok(report, check, ...)                                                       \
    doctor_report_add(report, check, DIAGNOSIS__VERDICT__OK, nullptr, __VA_ARGS__)
#define doctor_report_warning(report, check, ...)                                                  \
    doctor_report_add(report, check, DIAGNOSIS__VERDICT__WARNING, __VA_ARGS__)
#define doctor_report_problem(report, check, ...)                                                  \
    doctor_report_add(report, check, DIAGNOSIS__VERDICT__PROBLEM, __VA_ARGS__)

/* Checks tools, loop devices, disk space, pools, mount propagation and the node certificate. */
void doctor_check_host(struct doctor_report *report);
/* Checks for Docker and Podman local volumes that have the name of a berth volume. */
void doctor_check_engines(struct doctor_report *report);
/* Checks for stale mounts. The keys of `attached` are the ids of the volumes attached to this
 * node. */
void doctor_check_mounts(struct doctor_report *report, const struct map *attached);
