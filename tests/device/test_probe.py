import importlib.util
import json
import os
import subprocess
import sys
import tarfile
import threading
from functools import reduce

import psutil
import pytest

from edgeq.cli.main import main
from edgeq.device import commands
from edgeq.device.capture import capture
from edgeq.device.probe import Probe
from edgeq.device.snapshot import Snapshot
from edgeq.device.sysroot import Sysroot
from tests.devices import BATTERY, COOL_BOARD, ZONE, eventually, lay_out


def read(folder, files):
    return Probe(lay_out(folder, files)).read()


def zones(*rows):
    files = {}
    for number, (kind, reading, *passive) in enumerate(rows):
        zone = f"sys/class/thermal/thermal_zone{number}"
        files |= {f"{zone}/type": kind, f"{zone}/temp": reading}
        for limit in passive:
            files |= {f"{zone}/trip_point_0_type": "passive", f"{zone}/trip_point_0_temp": limit}
    return files


def test_every_reconstructed_board_gives_its_expected_values(shared, tmp_path, capsys):
    spec = importlib.util.spec_from_file_location("board", shared / "tools/board.py")
    spec.loader.exec_module(tool := importlib.util.module_from_spec(spec))
    boards = sorted((shared / "boards").rglob("*.yaml"))
    assert boards
    for board in boards:
        expected = tool.lay_out(board, tmp_path / board.stem)
        assert main(["probe", "--json", "--sysroot", str(tmp_path / board.stem)]) == 0
        document = json.loads(capsys.readouterr().out)
        document["npus"] = len(document["npus"])
        assert {key: reduce(dict.get, key.split("."), document) for key in expected} == expected, board.stem


def test_an_empty_sysroot_shows_nothing_of_the_host(tmp_path):
    assert Probe(tmp_path).read() == Snapshot()


@pytest.mark.parametrize(
    ("rows", "celsius"),
    [
        ([("cpu-thermal", 60000, 95000), ("gpu-thermal", 58000, 70000)], 58.0),
        ([("wifi", 70000), ("x86_pkg_temp", 55000)], 55.0),
        ([("soc", 91), ("pm-ibat-lvl1", 900), ("tsens_tz_sensor0", 47)], 47.0),
        ([("mtktscpu", 473)], 47.3),
        ([("cpu-thermal", 500, 80000)], 0.5),
        ([("cpu-thermal", -12000)], -12.0),
        ([("PMIC-Die", 100000), ("cv0", -256000), ("cpu", 900000), ("gpu", "nan"), ("npu", 0)], None),
    ],
)
def test_the_governing_sensor_is_found_by_rule(tmp_path, rows, celsius):
    assert read(tmp_path, zones(*rows)).thermal.celsius == celsius


@pytest.mark.parametrize(
    ("flags", "throttled", "low"),
    [("50000", False, False), ("50005", True, True), ("8", True, False), ("zz", None, None)],
)
def test_only_the_present_firmware_flags_count(tmp_path, flags, throttled, low):
    snapshot = read(tmp_path, {"sys/devices/platform/soc/soc:firmware/get_throttled": flags})
    assert (snapshot.thermal.throttled, snapshot.power.under_voltage) == (throttled, low)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"type": "Battery", "status": "Not charging", "energy_now": 30, "energy_full": 40}, (75, True)),
        ({"type": "UPS", "status": "Discharging", "capacity": 0}, (0, False)),
        ({"type": "Battery", "status": "Unknown", "capacity": 250}, (None, None)),
        ({"type": "Battery", "scope": "Device", "capacity": 5}, (None, None)),
        ({"type": "Battery", "present": 0, "capacity": 0}, (None, None)),
    ],
)
def test_only_the_systems_battery_is_read(tmp_path, files, expected):
    battery = read(tmp_path, {f"{BATTERY}/{name}": value for name, value in files.items()}).battery
    assert (battery.percent, battery.charging) == expected


def test_termux_gives_the_battery_where_sysfs_is_closed(tmp_path):
    answer = '{"percentage": 41, "status": "DISCHARGING", "plugged": "UNPLUGGED", "temperature": 36.5}'
    snapshot = read(tmp_path, {"commands/termux-battery-status": answer})
    assert (snapshot.platform, snapshot.battery.percent, snapshot.battery.celsius) == ("android", 41, 36.5)


def test_the_tightest_control_group_limits_memory_and_cores(tmp_path):
    group = "sys/fs/cgroup/system.slice"
    files = {"proc/self/cgroup": "0::/system.slice/app", f"{group}/app/memory.max": "max"}
    files |= {f"{group}/memory.max": 1000, f"{group}/memory.current": 900, f"{group}/cpu.max": "50000 100000"}
    files |= {
        f"{group}/memory.stat": "inactive_file 200",
        f"{group}/memory.pressure": "some avg10=12.00 avg60=0",
    }
    snapshot = read(tmp_path, COOL_BOARD | files)
    assert (snapshot.memory.available_bytes, snapshot.memory.stalled, snapshot.cpu.fast_cores) == (
        300,
        0.12,
        1,
    )


def test_an_npu_is_usable_only_with_its_delegate(tmp_path):
    assert not read(tmp_path, {"dev/galcore": ""}).npus[0].usable
    assert read(tmp_path, {"usr/lib/libvx_delegate.so": ""}).npus[0].library == "/usr/lib/libvx_delegate.so"


def test_a_coral_on_usb_and_a_dla_are_found_and_not_usable(tmp_path):
    usb = {"sys/bus/usb/devices/2-1/idVendor": "1a6e", "sys/bus/usb/devices/2-1/idProduct": "089a"}
    npus = read(tmp_path, usb | {"dev/nvhost-nvdla0": ""}).npus
    assert [(npu.name, npu.usable) for npu in npus] == [("Coral Edge TPU", False), ("NVIDIA DLA", False)]


def test_a_jetsons_rail_and_power_mode_are_read(tmp_path):
    rail = {"name": "ina3221", "in2_label": "VDD_IN", "in2_input": 5000, "curr2_input": 1200}
    files = {f"sys/class/hwmon/hwmon3/{name}": value for name, value in rail.items()}
    power = read(tmp_path, files | {"var/lib/nvpmodel/status": "pmode:0002 fmode:quiet"}).power
    assert (power.watts, power.mode) == (6.0, "nvpmodel 2")


def test_a_sensor_that_hangs_is_unknown_and_the_others_are_still_read(tmp_path, monkeypatch):
    release, attempts, real_read = threading.Event(), [], Sysroot._read

    def stuck_driver(self, path):
        if path.endswith(f"{ZONE}/temp"):
            attempts.append(path)
            release.wait()
        return real_read(self, path)

    monkeypatch.setattr(Sysroot, "_read", stuck_driver)
    probe = Probe(lay_out(tmp_path, COOL_BOARD))
    snapshots = [probe.read() for _ in range(3)]
    release.set()
    assert {(each.thermal.celsius, each.memory.available_bytes) for each in snapshots} == {
        (None, 3_072_000_000)
    }
    assert len(attempts) == 1


def test_a_pipe_in_place_of_a_sensor_is_unknown(tmp_path):
    (lay_out(tmp_path, COOL_BOARD) / ZONE / "temp").unlink()
    os.mkfifo(tmp_path / ZONE / "temp")
    before = set(threading.enumerate())
    assert Probe(tmp_path).read().thermal.celsius is None
    assert set(threading.enumerate()) <= before  # no reader is left waiting on it


def test_a_vendor_tool_that_hangs_gives_nothing_and_is_ended_with_its_child(monkeypatch):
    monkeypatch.setattr(commands, "TIME_LIMIT_S", 0.1)
    sleep = ["sleep", f"100.{os.getpid()}"]  # no other process has these words
    assert commands.latest_output(("sh", "-c", f"echo early; {' '.join(sleep)}; true"), 1) is None
    eventually(lambda: sleep not in [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])])
    assert commands.latest_output(("echo", "throttled=0x0"), 1) == "throttled=0x0"


@pytest.mark.parametrize("broken", ["raise ImportError", "def __getattr__(name): raise PermissionError"])
def test_the_probe_works_with_proc_closed_and_psutil_broken(tmp_path, broken):
    (tmp_path / "psutil.py").write_text(broken)
    script = (
        "from edgeq.device.probe import Probe; probe = Probe(); probe.root._prefix = 'absent/';"
        "snapshot = probe.read(); print(snapshot.cpu.cores > 0, snapshot.memory.available_bytes)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True None\n", "")


def test_a_capture_replays_alike_and_holds_nothing_personal(tmp_path):
    private = {
        "proc/cpuinfo": COOL_BOARD["proc/cpuinfo"] + "\nSerial\t: 10000000secret",
        "proc/self/cgroup": "0::/user-alice.slice",
        "sys/fs/cgroup/user-alice.slice/memory.max": 500_000_000,
        "sys/class/power_supply/hid-aa:bb:cc:dd:ee:ff-battery/type": "Battery",
        "dev/hailo0": "",
    }
    snapshot = capture(lay_out(tmp_path / "board", COOL_BOARD | private), tmp_path / "capture.tar.gz")
    subprocess.run(["tar", "xf", "capture.tar.gz", "--one-top-level=replay"], cwd=tmp_path, check=True)
    assert Probe(tmp_path / "replay").read() == snapshot
    with tarfile.open(tmp_path / "capture.tar.gz") as tar:
        everything = " ".join(
            f"{entry.name} {tar.extractfile(entry).read() if entry.isfile() else ''}" for entry in tar
        )
    assert not [word for word in ("secret", "alice", "aa:bb") if word in everything]
