"""Delays each reply of some local servers. Its arguments are pairs of ports: `OWN:SERVER`."""

import asyncio
import sys
from functools import partial
from urllib.parse import urlsplit

import uvloop

from runyard import Client
from runyard_cli.embedded.stack import free_port

SECONDS = 0.005


def move_away(installation):
    """Put the delay between the stores and the client, and the services that start from now."""
    urls = [installation.urls.database_url, installation.urls.redis_url]
    ports = {urlsplit(url).port: free_port() for url in urls}
    installation.spawn(__name__, *(f"{own}:{port}" for port, own in ports.items()))
    installation.until(lambda: "Delaying" in installation.log())
    far = [
        url.replace(f":{port}/", f":{own}/")
        for url, (port, own) in zip(urls, ports.items(), strict=True)
    ]
    installation.yard = installation.enter_context(Client(*far, namespace="bench"))


async def _pass_on(reader, writer, seconds):
    while data := await reader.read(2**20):
        asyncio.get_running_loop().call_later(seconds, writer.write, data)
    await asyncio.sleep(seconds)
    writer.close()


async def _relay(port, reader, writer):
    their_reader, their_writer = await asyncio.open_connection("127.0.0.1", port)
    directions = _pass_on(reader, their_writer, 0), _pass_on(their_reader, writer, SECONDS)
    await asyncio.gather(*directions, return_exceptions=True)


async def _serve(pairs):
    for own, port in (pair.split(":") for pair in pairs):
        await asyncio.start_server(partial(_relay, port), "127.0.0.1", own)
    print("Delaying", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(sys.argv[1:]))
