"""Ed25519 signatures on orders, and the chain by which one key hands over to the next.

libsodium is loaded on first use, so a device that gets no orders never pays for it.
"""

from __future__ import annotations

import os
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from edgeq.fleet.parsing import parse
from edgeq.fleet.wire import Document, Rejected, decode, encode, require

if TYPE_CHECKING:
    from nacl.signing import SigningKey

MAX_HANDOVERS = 16

_KEY_PREFIX = "ed25519:"
_ORDER = b"edgeq/v1 order\n"  # keeps a signature for one purpose from passing for another


def _handover_text(fleet: str, successor: str) -> bytes:
    return f"edgeq/v1 handover\n{fleet}\n{successor}".encode(errors="replace")


@dataclass(frozen=True)
class Handover:
    """One key's word for the next."""

    giver: str = field(metadata={"read": lambda document: parse(str, document.get("from"))})
    to: str
    signature: str

    def to_json(self) -> dict[str, str]:
        return {"from": self.giver, "to": self.to, "signature": self.signature}


@dataclass(frozen=True)
class Envelope:
    key: str
    order: str
    signature: str
    handovers: tuple[Handover, ...] = ()


@dataclass(frozen=True)
class Signer:
    seed: bytes = field(default_factory=lambda: os.urandom(32), repr=False)
    handovers: tuple[Handover, ...] = ()

    @cached_property
    def _key(self) -> SigningKey:
        from nacl.signing import SigningKey

        return SigningKey(self.seed)

    @cached_property
    def public_key(self) -> str:
        return _KEY_PREFIX + b64encode(bytes(self._key.verify_key)).decode()

    def sign(self, order: Document) -> bytes:
        """The order travels as a string, so that the signed bytes are exactly the ones read."""
        body = encode(order)
        envelope = {"key": self.public_key, "order": body.decode(), "signature": self._sign(_ORDER + body)}
        return encode(envelope | ({"handovers": self.handovers} if self.handovers else {}))

    def successor(self, fleet: str) -> Signer:
        """A new key. Its every order carries this key's word for it, so no device can miss the change."""
        fresh = Signer()
        signature = self._sign(_handover_text(fleet, fresh.public_key))
        handover = Handover(self.public_key, fresh.public_key, signature)
        return Signer(fresh.seed, (*self.handovers, handover)[-MAX_HANDOVERS:])

    def _sign(self, content: bytes) -> str:
        return b64encode(self._key.sign(content).signature).decode()


def _check(key: str, content: bytes, signature: str) -> None:
    from nacl.exceptions import CryptoError
    from nacl.signing import VerifyKey

    try:
        VerifyKey(b64decode(key.removeprefix(_KEY_PREFIX))).verify(
            content, b64decode(signature, validate=True)
        )
    except (CryptoError, ValueError):
        raise Rejected("altered") from None


def _follow(key: str, handovers: tuple[Handover, ...], fleet: str) -> str:
    for handover in handovers:
        if handover.giver == key:
            _check(key, _handover_text(fleet, handover.to), handover.signature)
            key = handover.to
    return key


def open_order(payload: bytes, keys: Mapping[str, str], fleet: str) -> tuple[Document, dict[str, str]]:
    """`keys` maps each configured key to the one now in its place. Returns the order and the new map."""
    if "signature" not in (document := decode(payload)):
        raise Rejected("unsigned")
    envelope = parse(Envelope, document)
    require(len(envelope.handovers) <= MAX_HANDOVERS)
    keys = {configured: _follow(current, envelope.handovers, fleet) for configured, current in keys.items()}
    if envelope.key not in keys.values():
        raise Rejected("untrusted")
    body = envelope.order.encode(errors="replace")
    _check(envelope.key, _ORDER + body, envelope.signature)
    return decode(body), keys
