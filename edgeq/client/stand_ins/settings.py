"""What `edgeq exec` tells the program, in one variable of its environment. Free of NumPy."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from edgeq.store.consent import Consent

VARIABLE = "EDGEQ_EXEC"
STARTUP_FOLDER = Path(__file__).with_name("startup")
ANY_NAME = ""


@dataclass(frozen=True)
class Settings:
    state_dir: str
    device_flags: str  # with which a command finds that store
    reuse: bool
    companion: str  # the address of its socket, in Linux's abstract namespace
    quota_bytes: int
    consents: dict[str, Consent | None]  # by a model's name, or ANY_NAME
    can_build_onnx: bool

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> Settings:
        document = json.loads(text)
        consents = {name: each and Consent(**each) for name, each in document.pop("consents").items()}
        return cls(**document, consents=consents)
