"""Redis in the shapes that the embedded one does not take, and the programs that tests need."""

from contextlib import ExitStack, suppress

import redis
import trustme
from typer.testing import CliRunner

from runyard import Unavailable
from runyard.processes.tree import ProcessTree
from runyard_cli.embedded import programs
from runyard_cli.embedded.stack import free_port
from runyard_cli.main import app
from support.stores import skip_outside_ci
from support.waiting import until

# With every character that has a meaning in a URL, or in Kombu's list of them.
PASSWORD, SENTINEL_PASSWORD = "hunter2@/:;,?#%", "hunter3&@="


def fetched(name, wanted):
    try:
        return programs.fetch(name, wanted)
    except Unavailable as error:
        skip_outside_ci(str(error))


def operate(*arguments, env):
    result = CliRunner().invoke(app, arguments, env=env)
    return result.exit_code, result.output


class Redises(ExitStack):
    """Servers on loopback. With `tls`, they speak only that, under a CA of their own."""

    def __init__(self, folder, tls):
        super().__init__()
        self._folder = folder
        self.ca = folder / "ca.pem" if tls else None
        if tls:
            authority = trustme.CA()
            authority.cert_pem.write_to_path(self.ca)
            certificate = authority.issue_cert("127.0.0.1")
            certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")

    def server(self, *lines):
        return self._start(PASSWORD, [f'masterauth "{PASSWORD}"', 'save ""', *lines])

    def sentinel(self, primary):
        lines = [
            f"sentinel monitor main 127.0.0.1 {primary} 2",
            f'sentinel auth-pass main "{PASSWORD}"',
            "sentinel down-after-milliseconds main 1000",
            "sentinel failover-timeout main 3000",
        ]
        return self._start(SENTINEL_PASSWORD, lines, "--sentinel")

    def client(self, port, password=PASSWORD):
        tls = {"ssl": True, "ssl_ca_certs": self.ca} if self.ca else {}
        return self.enter_context(redis.Redis("127.0.0.1", port, 0, password, retry=None, **tls))

    def _start(self, password, lines, *options):
        port = free_port()
        folder, pem = self._folder / str(port), self._folder / "server.pem"
        listen = [f"port {port}"]
        if self.ca:
            listen = ["port 0", f"tls-port {port}", "tls-replication yes", "tls-auth-clients no"]
            listen += [f"tls-cert-file {pem}", f"tls-key-file {pem}", f"tls-ca-cert-file {self.ca}"]
        folder.mkdir()
        settings = ["bind 127.0.0.1", *listen, f'requirepass "{password}"', "logfile log", *lines]
        (folder / "conf").write_text("\n".join(settings))
        command = [str(programs.redis_program()), str(folder / "conf"), *options]
        self.callback(ProcessTree(command, cwd=str(folder)).stop, 0)
        client = self.client(port, password)

        def answers():
            with suppress(redis.ConnectionError):
                return client.ping()

        until(answers)
        return port
