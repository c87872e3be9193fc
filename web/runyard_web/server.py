"""`runyard web`: the HTTP server, and the limits that it applies before a request is read whole."""

import logging
import signal
import socket
from ipaddress import ip_address
from pathlib import Path

import uvicorn
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from runyard.client import Client
from runyard.errors import InvalidInput, Unavailable
from runyard.slots.threads import logger
from runyard_web.api.errors import error_response
from runyard_web.app import create_app

MAX_URL_BYTES = 32 * 1024
_MAX_HEAD_BYTES = 3 * MAX_URL_BYTES


def run_web(
    host: str, port: int, tls_cert: Path | None, tls_key: Path | None, inherited: int | None
) -> None:
    """`inherited` is the descriptor of a socket that is listening already."""
    if tls_key and not tls_cert:
        raise InvalidInput("--tls-key needs --tls-cert.")
    # So that its warnings and tracebacks are in the format of the other lines.
    logging.getLogger("uvicorn").parent = logger
    with Client() as yard:
        yard.stores.recheck()
        config = uvicorn.Config(
            create_app(yard),
            http=_BoundedProtocol,
            ws="none",
            lifespan="off",
            ssl_certfile=tls_cert,
            ssl_keyfile=tls_key,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=round(yard.settings.stop_grace_seconds),
        )
        try:
            config.load()
        except OSError as error:
            raise InvalidInput(f"Cannot use the certificate and key: {error}") from None
        listener = _listen(host, port) if inherited is None else socket.socket(fileno=inherited)
        # Connections inherit it. Without it, a body waits for the acknowledgement of its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        address = f"[{host}]" if ":" in host else host
        logger.info("Listening on %s://%s:%d", "https" if tls_cert else "http", address, port)
        if not tls_cert and not ip_address(listener.getsockname()[0]).is_loopback:
            logger.warning("Without --tls-cert or a TLS proxy, tokens travel in the clear.")
        # uvicorn raises the signal that stopped it again, for whoever handled it before.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.SIG_IGN)
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise Unavailable(f"Cannot listen on {host}, port {port}: {error.strerror}") from None


class _BoundedProtocol(HttpToolsProtocol):
    """httptools would collect a URL or a header of any length."""

    # None while a body is being read.
    _head_bytes: int | None = 0
    _refusal = (400, "")

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self._refusal = (431, "The request's headers are too long.")
            self.send_400_response("")

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        if len(self.url) > MAX_URL_BYTES:
            self._refusal = (414, "The URL is over the limit of 32 KiB.")
            raise ValueError  # The parser stops, and the refusal is sent as its error.

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        status, message = self._refusal
        response = error_response(status, message or msg, headers={"Connection": "close"})
        headers = b"".join(b"%s: %s\r\n" % pair for pair in response.raw_headers)
        self.transport.write(STATUS_LINE[status] + headers + b"\r\n" + response.body)
        self.transport.close()
