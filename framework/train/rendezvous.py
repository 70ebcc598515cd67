"""How the ranks find each other, before there is a process group."""

import functools
import ipaddress
import os
import socket
import time
import uuid

import torch.distributed as dist

from framework.utils.errors import TrainingError

_POLL_SECONDS = 0.01


def launchers_store() -> tuple[dist.Store, int, int]:
    """The store that the environment names, with this process's rank and the number of ranks."""
    return _connect(tuple(map(os.environ.get, ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"))))


@functools.cache
def _connect(environment: tuple[str | None, ...]) -> tuple[dist.Store, int, int]:
    """Once for a process. Where rank 0 serves the store, it must not close it on ranks that have begun a second run."""
    return next(dist.rendezvous("env://"))


def fresh_store(store: dist.Store, rank: int, size: int) -> dist.Store:
    """A part of the store that only the ranks of this start use.

    torchrun keeps its store across restarts, and in it the addresses of processes that have died. Its restart count
    cannot tell the starts apart, since each node counts for itself. So rank 0 makes up a prefix, and each other rank
    asks for it under a ticket that was never used before.
    """
    if rank > 0:
        ticket = store.add("speechtask/tickets", 1)
        prefix = store.get(f"speechtask/answers/{ticket}").decode()
        store.add(f"{prefix}/joined", 1)
        return dist.PrefixStore(prefix, store)

    prefix, answered = uuid.uuid4().hex, 0
    deadline = time.monotonic() + dist.default_pg_timeout.total_seconds()
    while (joined := 1 + store.add(f"{prefix}/joined", 0)) < size:
        if time.monotonic() > deadline:
            raise TrainingError(f"only {joined} of {size} ranks have started. See the other nodes' logs.")
        tickets = store.add("speechtask/tickets", 0)
        for ticket in range(answered + 1, tickets + 1):
            store.set(f"speechtask/answers/{ticket}", prefix)
        answered = tickets
        time.sleep(_POLL_SECONDS)
    return dist.PrefixStore(prefix, store)


def gloo_environment(store: dist.Store, rank: int, size: int) -> dict[str, str]:
    """The variable that gloo needs on this node, if any. Every rank must call it.

    Gloo listens at the address of the host's name. Debian and Ubuntu make that a loopback address, which no other node
    can reach. There it is given the network interface that leads to the other nodes.
    """
    store.set(f"address/{rank}", _address_towards(os.environ["MASTER_ADDR"]) or "")
    if "GLOO_SOCKET_IFNAME" in os.environ or _address_towards(socket.gethostname()):
        return {}
    addresses = store.multi_get([f"address/{other}" for other in range(size)])
    remote = next((address.decode() for address in addresses if address), None)
    if remote is None:  # all ranks are on this node
        return {}
    import psutil

    own = _address_towards(os.environ["MASTER_ADDR"]) or _address_towards(remote)
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == own for entry in entries):
            return {"GLOO_SOCKET_IFNAME": name}
    return {}


def _address_towards(host: str) -> str | None:
    """This node's address on the way to a host, or None if that is loopback or there is no way."""
    try:
        targets = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)
    except socket.gaierror:
        return None
    for family, kind, _, _, target in targets:
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(target)  # for UDP this only chooses a route, and sends nothing
                address = probe.getsockname()[0]
        except OSError:
            continue
        return None if ipaddress.ip_address(address).is_loopback else address
    return None
