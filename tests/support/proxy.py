"""A TCP proxy on loopback that delays, cuts and black-holes, and can hold a Kafka request back."""

import socket
import struct
import threading
import time
from contextlib import suppress

PRODUCE, ADD_PARTITIONS, ADD_OFFSETS, END_TXN, COMMIT_OFFSETS = 0, 24, 25, 26, 28


class Proxy:
    """`target` is a port, and only new connections follow a change of it.

    For Kafka, `inspect` gets each request's API key, the request and the link, and returns whether to pass it on.
    """

    def __init__(self, target, is_kafka=False):
        self.target, self.delay_s, self.is_black_hole, self.inspect = target, 0, False, None
        self._is_kafka, self._links = is_kafka, set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for link in list(self._links):
            link.close()

    def close(self):
        _shut(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    link = Link(client, socket.create_connection(("127.0.0.1", self.target)))
                except OSError:
                    client.close()
                    continue
                self._links.add(link)
                for pump in (self._requests, self._replies):
                    threading.Thread(target=self._pump, args=[pump, link], daemon=True).start()

    def _pump(self, pump, link):
        with suppress(OSError):
            pump(link)
        if not link.is_held:
            link.close()
        self._links.discard(link)

    def _requests(self, link):
        with link.client.makefile("rb") as stream:
            while data := stream.read(4) if self._is_kafka else stream.read1(2**16):
                if self._is_kafka:
                    data += stream.read(int.from_bytes(data, "big"))
                    if (inspect := self.inspect) and not inspect(struct.unpack_from(">h", data, 4)[0], data, link):
                        return
                self._wait_while_black()
                link.server.sendall(data)

    def _replies(self, link):
        while data := link.server.recv(2**16):
            link.answered.set()
            time.sleep(self.delay_s)
            self._wait_while_black()
            link.client.sendall(data)

    def _wait_while_black(self):
        """What was swallowed arrives late, as after a network's own outage."""
        while self.is_black_hole:
            time.sleep(0.05)


class Link:
    def __init__(self, client, server):
        self.client, self.server, self.is_held, self.answered = client, server, False, threading.Event()
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self):
        _shut(self.client)
        _shut(self.server)


class LateEndTxn:
    """An `inspect` that holds one EndTxn until its retry has succeeded, and delivers it just before a later request.

    That request's link is then dropped, after `then` has run.
    """

    def __init__(self, before, then=lambda: None):
        self.landed = threading.Event()
        self._before, self._then, self._held, self._was_retried = before, then, None, False

    def __call__(self, api, request, link):
        if self.landed.is_set():
            return True
        if self._held is None and api == END_TXN:
            self._held, link.is_held = (request, link), True
            _shut(link.client)
            return False
        if self._held and not self._was_retried:
            self._was_retried = api == END_TXN and _same_sender(request, self._held[0])
        elif self._held and api == self._before:
            late, old = self._held
            with suppress(OSError):
                old.answered.clear()
                old.server.sendall(late)
                old.answered.wait(5)
            old.close()
            self._then()
            self.landed.set()
            return False
        return True


def _same_sender(one, other):
    """All but the size, API, version and correlation id."""
    return one[12:] == other[12:]


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
