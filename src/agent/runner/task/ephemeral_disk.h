/* The files of an allocation's ephemeral disk (see directories.h). All but the predicates block. */
#pragma once
#include "agent/runner/task/directories.h"
#include "proto/holder.pb-c.h"

/* Whether the claim's disk is to be copied from another node. */
bool ephemeral_disk_is_migrated(const Claim *claim);
/* Whether the disk is kept after the claim ends. */
bool ephemeral_disk_is_kept(const AllocationSpec *spec);

/* Sets *ret to whether the disk on this node is the claim's own, and durably so. */
[[nodiscard]] int ephemeral_disk_check_owner(const struct task_directories *directories,
                                             const Claim *claim, bool *ret, struct error *err);
/* Replaces the disk with incoming/ and records the claim as its owner. Durable on success. */
[[nodiscard]] int ephemeral_disk_install(struct task_directories *directories, const Claim *claim,
                                         struct error *err);
/* Discards a disk that the claim must not start with. The allocation's directory exists. */
[[nodiscard]] int ephemeral_disk_discard_stale(struct task_directories *directories,
                                               const Claim *claim, struct error *err);
