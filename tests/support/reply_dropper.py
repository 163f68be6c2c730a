"""A proxy from port 2479 to etcd that, once, closes the connection instead of forwarding its reply.

The request is the first that holds the bytes of the one argument.
"""
import select
import socket
import sys


def proxy_connection(client: socket.socket, marker: bytes) -> bool:
    """Proxies one connection, and returns whether `marker` was seen."""
    with client, socket.create_connection(("127.0.0.1", 2379)) as etcd:
        seen = False
        while True:
            source = select.select([client, etcd], [], [])[0][0]
            data = source.recv(1 << 20)
            if not data or (seen and source is etcd and len(data) > 64):  # not an HTTP/2 PING
                return seen
            seen |= bool(marker) and source is client and marker in data
            (etcd if source is client else client).sendall(data)


def main() -> None:
    marker = sys.argv[1].encode()
    with socket.create_server(("127.0.0.1", 2479)) as listener:
        while True:
            if proxy_connection(listener.accept()[0], marker):
                print("dropped a reply", flush=True)
                marker = b""


if __name__ == "__main__":
    main()
