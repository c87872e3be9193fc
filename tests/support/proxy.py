"""A proxy on loopback between a process and one of the test's own stores."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._open = True
        self._lose_after = None
        self._blocked = None
        self.replies_lost = 0
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._open = False
        for each in list(self._sockets):
            _hang_up(each)

    def mend(self):
        self._open = True

    def lose_reply_to(self, pattern):
        """Let the next request that matches take effect, then hang up instead of answering."""
        self._lose_after = pattern

    def block(self, pattern):
        """Hang up on every request that matches."""
        self._blocked = pattern

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        _hang_up(self._listener)
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                if not self._open:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [client, server]
                doomed = threading.Event()
                for pump in (self._requests, self._replies):
                    arguments = (client, server, doomed)
                    threading.Thread(target=pump, args=arguments, daemon=True).start()

    def _requests(self, client, server, doomed):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                if self._blocked and self._blocked.search(data):
                    break
                if self._lose_after and self._lose_after.search(data):
                    self._lose_after = None
                    doomed.set()
                server.sendall(data)
        _hang_up(client, server)

    def _replies(self, client, server, doomed):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                if doomed.is_set():
                    self.replies_lost += 1
                    break
                client.sendall(data)
        _hang_up(client, server)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
