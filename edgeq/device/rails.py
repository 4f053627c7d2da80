"""INA2xx and INA3221 power monitors, as Jetson modules and UPS boards carry them."""

from __future__ import annotations

from dataclasses import dataclass

from edgeq.device.sysroot import Sysroot

# Each row is the whole module's draw, and the first that a board has in full is used. The AGX modules have
# no input rail. The Orin's memory rail is left out, because its 5 V rail feeds it.
WHOLE_MODULE = (
    ("VDD_IN",),
    ("POM_5V_IN",),
    ("5V_IN",),
    ("VDD_SYS",),
    ("VIN",),
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # AGX Thor
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
)


@dataclass(frozen=True)
class Rail:
    name: str
    files: tuple[str, ...]  # millivolts and milliamps, or milliwatts alone

    def watts(self, root: Sysroot) -> float | None:
        product = 1.0
        for path in self.files:
            if (thousandths := root.number(path)) is None:
                return None
            product *= abs(thousandths) / 1000
        return product


def find_supply_rails(root: Sysroot) -> list[Rail]:
    """The rails that add up to the board's draw; none where only a part of it is measured."""
    labelled = {rail.name: rail for rail in _older_jetson_rails(root)}
    single_channel = []
    for folder in root.find("sys/class/hwmon", "hwmon*"):
        chip = root.text(f"{folder}/name") or ""
        if not chip.startswith("ina"):
            continue
        labels = root.find(folder, "in[0-9]_label")
        for path in labels:
            label = root.text(path) or ""
            labelled[label] = _channel(label, folder, path.removesuffix("_label")[-1])
        if not labels and chip != "ina3221":  # as on a UPS or solar board
            single_channel.append(_channel(chip, folder, "1"))
    for names in WHOLE_MODULE:
        if all(name in labelled for name in names):
            return [labelled[name] for name in names]
    return single_channel[:1]


def _channel(name: str, folder: str, number: str) -> Rail:
    return Rail(name, (f"{folder}/in{number}_input", f"{folder}/curr{number}_input"))


def _older_jetson_rails(root: Sysroot) -> list[Rail]:
    """JetPack 4 has a driver of its own."""
    return [
        Rail(root.text(path) or "", (f"{device}/in_power{path[-1]}_input",))
        for chip in root.find("sys/bus/i2c/drivers/ina3221x", "*-004*")
        for device in root.find(chip, "iio:device*")
        for path in root.find(device, "rail_name_[0-9]")
    ]
