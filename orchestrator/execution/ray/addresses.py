"""A machine's own address, found without Ray's look-up towards a public DNS server."""

import ipaddress
import os
import socket
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, OrchError
from orchestrator.execution.ray.settings import BETWEEN_MACHINES, LOOPBACK_ONLY

_CONNECT_SECONDS = 10
_ANY_PORT = 9


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def address_towards(host: str) -> str:
    """This machine's end of the route to `host`. Connecting a UDP socket sends nothing."""
    found = socket.getaddrinfo(host, _ANY_PORT, type=socket.SOCK_DGRAM)
    family, kind, _, _, target = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    with socket.socket(family, kind) as route:
        route.connect(target)
        return str(route.getsockname()[0])


def main_address() -> str:
    """That of the interface with the default route, else of the first that is up, else loopback."""
    import psutil

    default = []
    with suppress(OSError):
        routes = map(str.split, Path("/proc/net/route").read_text().splitlines())
        default = [interface for interface, destination, *_ in routes if destination == "00000000"]
    addresses = psutil.net_if_addrs()
    for interface in [*default, *(name for name, state in psutil.net_if_stats().items() if state.isup)]:
        for entry in addresses.get(interface, ()):
            address = ipaddress.ip_address(entry.address) if entry.family == socket.AF_INET else None
            if address and not (address.is_loopback or address.is_link_local):
                return entry.address
    return "127.0.0.1"


def joining_address(head: str) -> str:
    """On the head's own machine the route is loopback, which would hide this node from the others."""
    host, port = split_address(head)
    if is_loopback(own := address_towards(host)):
        with suppress(OSError), socket.create_connection((main := main_address(), port), _CONNECT_SECONDS):
            return main
    return own


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdigit() or int(port) > 65535:
        raise InputError(
            f"'{address}' is no address that orch can use. Give the head's HOST:PORT (usually port 6379), and run orch "
            "on one of the cluster's machines. Ray Client (ray://) can't stream a cell's output."
        )
    return host.strip("[]"), int(port)


def reach_head(address: str) -> str:
    """Its address in numbers. Ray would try a wrong one for many minutes, and ask DNS about a name in every process."""
    try:
        with socket.create_connection(split_address(address), _CONNECT_SECONDS) as connection:
            host, port = connection.getpeername()[:2]
            return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    except OSError as error:
        raise OrchError(f"No Ray cluster answers at {address} ({error.strerror or error}). Is its head up?") from None


def import_ray_as(address: str) -> None:
    """Lets this process start a node at that address. Its children are told the address, and look nothing up."""
    os.environ.update(BETWEEN_MACHINES)  # read once, on import
    services: Any = import_module("ray._private.services")
    os.environ.update(LOOPBACK_ONLY)
    services.node_ip_address_from_perspective = lambda towards=None: address
