/* systemd's socket activation, for one listening unix socket. */
#pragma once

/* Reads and clears LISTEN_PID and LISTEN_FDS. Call it before any thread or child is started. */
void socket_activation_init();
/* Returns the socket, non-blocking and owned by the caller, or -1 if there is none. */
[[nodiscard]] int socket_activation_take_fd();
/* Whether the unix socket `fd` is the one at `path`, which may go through symbolic links. */
bool socket_activation_is_bound_to(int fd, const char *path);
