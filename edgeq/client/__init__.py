"""edgeq.Model: what an application imports."""

from edgeq.client.model import Model

__all__ = ["Model"]
