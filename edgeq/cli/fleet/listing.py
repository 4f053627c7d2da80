from __future__ import annotations

import argparse
import json
from collections.abc import Iterable

from edgeq.api.fleet.viewing import list_devices
from edgeq.api.tables import figure, milliseconds
from edgeq.cli.fleet.options import add_connection, add_names, fleet_keywords
from edgeq.cli.output import say
from edgeq.fleet.operator.devices import Device, ListedModel
from edgeq.terminal import printable

EXAMPLE = "edgeq fleet list --broker mqtt://localhost:1883"
HEADINGS = ("device", "status", "°C", "battery", "models", "tags", "")
WIDEST_COLUMN = 64


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection(parser)
    add_names(parser, "--tag", "TAG", "only the devices with this tag")


def _model_text(name: str, model: ListedModel) -> str:
    latency = milliseconds(model.latency_ms)
    return " ".join(filter(None, (name, model.label, model.active or "-", latency and f"{latency} ms")))


def _cells(device: Device) -> list[str]:
    models = ", ".join(_model_text(name, model) for name, model in device.models.items())
    status = "duplicate id" if device.online and device.state.duplicate_id else "online"
    readings = (figure(device.celsius, "{:.0f}"), figure(device.battery_percent, "{:.0f}%"))
    tags = ",".join(device.state.tags)
    cells = (device.id, status if device.online else "offline", *readings, models, tags)
    remarks = [*(f"Differs: {each}" for each in device.differences), *device.troubles]
    return [*(printable(cell or "-") for cell in cells), printable(" ".join(remarks))]


def table_lines(devices: Iterable[Device]) -> list[str]:
    """Laid out here because rich takes ten seconds over ten thousand rows."""
    rows = [list(HEADINGS), *map(_cells, devices)]
    widths = [min(WIDEST_COLUMN, max(map(len, column))) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def headcount(fleet: str, devices: list[Device]) -> str:
    differing = sum(bool(device.differences) for device in devices)
    verb = "differs" if differing == 1 else "differ"
    more = f" {differing} {verb} from what is desired." if differing else ""
    return f"{fleet}: {sum(device.online for device in devices)} of {len(devices)} devices online.{more}"


def run(arguments: argparse.Namespace) -> None:
    fleet, devices = list_devices(**fleet_keywords(arguments))
    if arguments.json:
        # A device a line: indenting takes Python's slow encoder, which is a second for ten thousand.
        lines = ",\n".join(json.dumps(device.to_json()) for device in devices)
        print(f'{{"fleet": {json.dumps(fleet)}, "devices": [\n{lines}\n]}}')
    elif devices:
        print("\n".join(table_lines(devices)))
        say(headcount(fleet, devices))
    else:
        say(f"No such device has reported to '{fleet}'. Check --fleet and --tag, or start one.")
