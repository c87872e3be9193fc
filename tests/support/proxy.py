"""A proxy on loopback between a process and one of the test's own stores."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.doomed = self.dead = False

    def hang_up(self):
        for each in (self.client, self.server):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links = set()
        self._open, self._silent = True, False
        self._lose_after = self._blocked = None
        self.replies_lost = 0
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._open = False
        for link in list(self._links):
            link.hang_up()

    def silence(self):
        """Every connection so far, and each one until `mend`, swallows all for good."""
        self._silent = True
        for link in list(self._links):
            link.dead = True

    def mend(self):
        self._open, self._silent, self._lose_after = True, False, None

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
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with (
            client,
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self._port)) as server,
        ):
            link = _Link(client, server)
            self._links.add(link)
            link.dead = self._silent
            if self._open:
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                replies = threading.Thread(target=self._replies, args=(link,), daemon=True)
                replies.start()
                self._requests(link)
                replies.join()
            self._links.remove(link)

    def _requests(self, link):
        with suppress(OSError):
            while data := link.client.recv(1 << 20):
                if self._blocked and self._blocked.search(data):
                    break
                if (losing := self._lose_after) and losing.search(data):
                    self._lose_after, link.doomed = None, True
                if not link.dead:
                    link.server.sendall(data)
        link.hang_up()

    def _replies(self, link):
        with suppress(OSError):
            while data := link.server.recv(1 << 20):
                if link.doomed:
                    self.replies_lost += 1
                    break
                if not link.dead:
                    link.client.sendall(data)
        if not link.dead:
            link.hang_up()
