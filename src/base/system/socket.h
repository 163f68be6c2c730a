/* Stream sockets. An address is a Unix socket path (it contains a slash), HOST:PORT, [IPV6]:PORT,
 * or :PORT to listen on all interfaces. Descriptors are non-blocking and close-on-exec. */
#pragma once
#include "base/error.h"

#include <stdint.h>
#include <sys/socket.h>

constexpr int SOCKET_MAX_TARGETS = 8;

/* The resolved addresses, in order of preference. */
struct socket_targets {
    size_t count;
    struct socket_target {
        struct sockaddr_storage address;
        socklen_t size;
    } items[SOCKET_MAX_TARGETS];
};

bool socket_is_path(const char *address);
/* Hostname resolution blocks. Unless `may_block` is set, a hostname fails with ERROR_NOT_FOUND. */
int socket_resolve(const char *address, bool may_block, struct socket_targets *ret,
                   struct error *err);

/* Returns a listening descriptor, or -1. May block to resolve a hostname. A Unix socket gets mode
 * 0600; a stale one is replaced, and one in use is ERROR_CONFLICT. Accepted TCP sockets inherit the
 * options of socket_connect. */
[[nodiscard]] int socket_listen(const char *address, struct error *err);
/* Returns a connected or connecting descriptor, or -1 with errno set. A TCP socket has TCP_NODELAY,
 * and fails once the peer has been unreachable for 30 s. */
int socket_connect(const struct socket_target *target);
/* Returns the local TCP port, or 0. */
uint16_t socket_get_port(int fd);
