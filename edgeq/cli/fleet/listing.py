from __future__ import annotations

import argparse
import json
from collections.abc import Iterable

from edgeq.cli.fleet.options import add_connection, add_names, connection_from
from edgeq.cli.fleet.outcomes import figure
from edgeq.cli.output import printable, say
from edgeq.fleet.operator.devices import Device
from edgeq.fleet.operator.session import Session

EXAMPLE = "edgeq fleet list --broker mqtt://localhost:1883"
HEADINGS = ("device", "status", "°C", "battery", "models", "tags")
WIDEST_COLUMN = 64


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection(parser)
    add_names(parser, "--tag", "TAG", "only the devices with this tag")


def tagged(devices: Iterable[Device], tags: list[str]) -> list[Device]:
    return [device for device in devices if not tags or set(tags) & set(device.tags)]


def _cells(device: Device) -> list[str]:
    models = ", ".join(
        f"{name} {model['active'] or '-'}{figure(model['latency_ms'], ' {:.1f} ms') or ''}"
        for name, model in device.models.items()
    )
    status = "duplicate id" if device.online and device.state.get("duplicate_id") else "online"
    readings = (figure(device.celsius, "{:.0f}"), figure(device.battery_percent, "{:.0f}%"))
    cells = (device.id, status if device.online else "offline", *readings, models, ",".join(device.tags))
    return [printable(cell or "-") for cell in cells]


def table_lines(devices: Iterable[Device]) -> list[str]:
    """Laid out here because rich takes ten seconds over ten thousand rows."""
    rows = [list(HEADINGS), *map(_cells, devices)]
    widths = [min(WIDEST_COLUMN, max(map(len, column))) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def headcount(fleet: str, devices: list[Device]) -> str:
    return f"{fleet}: {sum(device.online for device in devices)} of {len(devices)} devices online."


def run(arguments: argparse.Namespace) -> None:
    with Session(connection_from(arguments).settings()) as session:
        devices = sorted(tagged(session.devices.values(), arguments.tag), key=lambda device: device.id)
    if arguments.json:
        # A device a line: indenting takes Python's slow encoder, which is a second for ten thousand.
        lines = ",\n".join(json.dumps(device.to_json()) for device in devices)
        print(f'{{"fleet": {json.dumps(session.fleet)}, "devices": [\n{lines}\n]}}')
    elif devices:
        print("\n".join(table_lines(devices)))
        say(headcount(session.fleet, devices))
    else:
        say(f"No such device has reported to '{session.fleet}'. Check --fleet and --tag, or start one.")
