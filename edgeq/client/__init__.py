"""What runs inside an application: edgeq.Model, and the stand-ins of `edgeq exec`."""


def __getattr__(name: str) -> object:
    # Lazy, because the stand-ins run where Model's dependencies are not installed.
    if name != "Model":
        raise AttributeError(f"module 'edgeq.client' has no attribute {name!r}")
    from edgeq.client.model import Model

    return Model
