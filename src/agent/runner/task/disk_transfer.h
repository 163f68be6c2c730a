/* Migrates an ephemeral disk as a tar stream in relays. The receiver sends FETCH_DISK. The sender
 * responds with DATA, each with its offset, at most TRANSFER_WINDOW_BYTES ahead of the offset in
 * the last MORE, and then END. Either side may send END with an error. The sender keeps its copy
 * until that expires. The receiver retries until it has a durable copy or an END with disk_lost. */
#pragma once
#include "agent/runner/task/state.h"

static constexpr int TRANSFER_CHUNK_BYTES = 64 * 1024;
static constexpr int TRANSFER_WINDOW_BYTES = 1024 * 1024;
/* DATA and MORE are sent at this interval even without progress. */
static constexpr uint64_t TRANSFER_HEARTBEAT_MS = 1000;
static constexpr uint64_t TRANSFER_TIMEOUT_MS = 15'000;
static_assert(TRANSFER_CHUNK_BYTES <= TRANSFER_WINDOW_BYTES);
static_assert(TRANSFER_HEARTBEAT_MS < TRANSFER_TIMEOUT_MS);

/* Handles a relay from a receiver. */
void disk_sender_handle_relay(struct task_runner_state *runner, const Relay *relay);
/* Starts the transfers whose allocation has stopped on this node. */
void disk_sender_start_waiting(struct task_runner_state *runner);
void disk_sender_cancel_all(struct task_runner_state *runner);

/* Starts fetching the disk of `claim`, unless that is in progress or the disk is not migrated.
 * Returns true if runner->on_disk_ready will be called. */
bool disk_receiver_start(struct task_runner_state *runner, const Claim *claim);
/* Returns false if the relay is not for a receiver. */
bool disk_receiver_handle_relay(struct task_runner_state *runner, const Relay *relay);
/* Cancels the receivers of `allocation_id`, or all receivers if it is nullptr. */
void disk_receiver_cancel(struct task_runner_state *runner, const char *allocation_id);
