"""A real `runyard web` for a site, and HTTP clients that hold its users' tokens."""

import ssl

import httpx2
import trustme

from runyard_cli.embedded.stack import free_port
from support.waiting import PATIENCE

CRM = "Microsoft.Dynamics.CRM"
FORMATTED = "@OData.Community.Display.V1.FormattedValue"
ANNOTATED = {"Prefer": 'odata.include-annotations="*"'}


class Web:
    """`admin` is a client for a system administrator called root."""

    def __init__(self, site, tls=False):
        self.site, self.yard, self.port = site, site.yard, free_port()
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.root = f"{self.origin}/api/data/v9.2/"
        self._trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        options = self._certificate() if tls else []
        self.service = site.start("web", f"--port={self.port}", *options)
        self.admin = self.new_user("root", roles=["system-administrator"])
        self.service.said("Listening")

    def new_user(self, name, **options):
        self.yard.access.create_user(name, **options)
        return self.acting_as(name)

    def acting_as(self, user):
        return self.holding(self.yard.access.create_token(user))

    def holding(self, token):
        """With None, a client that sends no token."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        options = {"verify": self._trusted, "trust_env": False, "timeout": PATIENCE}
        api = self.site.enter_context(Api(base_url=self.root, headers=headers, **options))
        api.token = token
        return api

    def _certificate(self):
        authority, folder = trustme.CA(), self.site.folder
        self.authority = folder / "authority.pem"
        authority.cert_pem.write_to_path(self.authority)
        authority.configure_trust(self._trusted)
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        issued.private_key_pem.write_to_path(folder / "key.pem")
        return [f"--tls-cert={folder / 'cert.pem'}", f"--tls-key={folder / 'key.pem'}"]


class Api(httpx2.Client):
    """Options are keywords without their `$`: `api.rows("workflows", select="name")`."""

    def ask(self, path, headers=None, **options):
        named = {name if name == "fetchXml" else f"${name}": it for name, it in options.items()}
        return self.get(path, params=named or None, headers=headers)

    def read(self, path, headers=None, **options):
        return succeeded(self.ask(path, headers, **options))

    def rows(self, path, headers=None, **options):
        """Of every page."""
        page = self.read(path, headers, **options)
        rows = page["value"]
        while link := page.get("@odata.nextLink"):
            page = self.read(link, headers)
            rows += page["value"]
        return rows

    def act(self, path, action="", /, **body):
        """Post an action, bound to the path if both are given."""
        return succeeded(self.post(f"{path}/{CRM}.{action}" if action else path, json=body))


def succeeded(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


def refused(response, status=400):
    """Returns the error's message."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"code", "message"} and error["message"]
    return error["message"]
