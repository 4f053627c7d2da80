"""What the kernel's and the vendors' sources say of each board."""

import fnmatch
import subprocess

import pytest

from edgeq.bundled import bundled_folder
from edgeq.device import commands
from edgeq.device.android import why_killed
from edgeq.device.board import read_firmware_flags
from edgeq.device.npu import KINDS
from edgeq.device.probe import Probe
from edgeq.device.sysroot import Sysroot
from edgeq.runtime.child import _death
from tests.devices import COOL_BOARD, ZONE, lay_out

PI = COOL_BOARD | {"proc/device-tree/model": "Raspberry Pi 4 Model B"}
DEPRECATED = "sys/devices/platform/soc/soc:firmware/get_throttled"


def read(folder, files):
    return Probe(lay_out(folder, files)).read()


@pytest.mark.parametrize(
    ("bindings", "limit"),
    [
        ({}, 70),
        ({"hot-surface-alert": 10, "cpufreq-cpu0": 0}, 99),
        ({"hot-surface-alert": 10, "devfreq-17000000.gpu": 0}, 99),
        ({"devfreq-17000000.gpu": 10, "thermal-cpufreq-0": 0}, 99),
        ({"cpufreq-cpu0": 10, "cpufreq-cpu4": 0}, 70),
        ({"cpufreq-cpu0": 0}, 99),
        ({"hot-surface-alert": 10, "pwm-fan": 0}, None),
    ],
)
def test_only_a_trip_that_slows_the_processor_is_the_throttle_point(tmp_path, bindings, limit):
    zone = {"type": "cpu-thermal", "temp": 71000}
    for number, trip in ((0, 99000), (10, 70000)):
        zone |= {f"trip_point_{number}_type": "passive", f"trip_point_{number}_temp": trip}
    for number, (device, trip) in enumerate(bindings.items()):
        zone |= {f"cdev{number}/type": device, f"cdev{number}_trip_point": trip}
    thermal = read(tmp_path, {f"{ZONE}/{name}": value for name, value in zone.items()}).thermal
    assert (thermal.celsius, thermal.limit_celsius, bool(thermal.throttled)) == (71, limit, limit == 70)


@pytest.mark.parametrize(
    ("milliamps", "watts"),
    [
        ({"VDD_GPU_SOC": 100, "VDD_CPU_CV": 200, "VIN_SYS_5V0": 400, "VDDQ_VDD2_1V8AO": 50}, 7),
        ({"VDD_GPU_SOC": 100, "VDD_CPU_CV": 0, "VIN_SYS_5V0": 400}, 5),
        ({"VDD_GPU_SOC": 100, "VDD_CPU_CV": "", "VIN_SYS_5V0": 400}, None),
        ({"GPU": 100, "CPU": 100, "SOC": 100, "CV": 0, "VDDRQ": 100, "SYS5V": 200}, 6),
        ({"VDD_CPU_GPU_CV": 100, "VDD_IN": 500, "VDD_SOC": 100}, 5),
        ({"VIN_SYS_5V0": 400}, None),
    ],
)
@pytest.mark.parametrize("jetpack", [4, 6])
def test_a_jetsons_power_is_the_whole_modules_or_unknown(tmp_path, milliamps, watts, jetpack):
    files = {}
    for position, (label, current) in enumerate(milliamps.items()):
        chip, n = divmod(position, 3)
        if jetpack == 4:
            folder = f"sys/bus/i2c/drivers/ina3221x/1-004{chip}/iio:device{chip}"
            rail = {f"rail_name_{n}": label, f"in_power{n}_input": current * 10}
        else:
            folder, n = f"sys/class/hwmon/hwmon{chip}", n + 1
            rail = {
                "name": "ina3221",
                f"in{n}_label": label,
                f"in{n}_input": 10000,
                f"curr{n}_input": current,
            }
        files |= {f"{folder}/{name}": value for name, value in rail.items()}
    assert read(tmp_path, files).power.watts == watts


def test_a_live_kernels_deprecated_throttle_file_is_never_read(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "latest_output", lambda *_: None)
    host = Sysroot()
    host._prefix, host.seen = f"{lay_out(tmp_path, PI | {DEPRECATED: '4'})}/", {}
    assert read_firmware_flags(host) is None and DEPRECATED not in host.seen
    assert read_firmware_flags(Sysroot(tmp_path)) == 4  # a capture from an earlier edgeq


@pytest.mark.parametrize(
    ("files", "throttled"),
    [
        ({f"{ZONE}/temp": 79000}, False),
        ({f"{ZONE}/temp": 81000}, True),
        ({"commands/vcgencmd_get_throttled": "throttled=0x4", DEPRECATED: "0"}, True),
    ],
)
def test_a_pi_throttles_as_vcgencmd_says_or_else_from_80_degrees(tmp_path, files, throttled):
    assert read(tmp_path, PI | files).thermal.throttled is throttled


@pytest.mark.parametrize(
    ("sign", "library", "usable"),
    [
        ("dev/galcore", "libteflon.so", False),
        ("dev/galcore", "libvx_delegate.so", True),
        ("sys/bus/platform/drivers/etnaviv-gpu/ff100000.npu/uevent", "libteflon.so", True),
        ("sys/bus/platform/drivers/etnaviv-gpu/ff100000.npu/uevent", "libvx_delegate.so", False),
        ("sys/class/accel/accel0/device/uevent", "libethosu_delegate.so", False),
        ("sys/class/accel/accel0/device/uevent", "libteflon.so", True),
    ],
)
def test_a_delegate_is_offered_only_on_its_own_driver(tmp_path, sign, library, usable):
    (npu,) = read(tmp_path, {sign: "DRIVER=ethosu", f"usr/lib/{library}": ""}).npus
    assert (npu.usable, npu.library) == (usable, f"/usr/lib/{library}" if usable else None)


def test_a_vivante_gpu_is_no_npu(tmp_path):
    assert not read(tmp_path, {"sys/bus/platform/drivers/etnaviv-gpu/130000.gpu/uevent": ""}).npus


def test_the_unit_allows_the_firmware_and_each_usable_npus_node():
    lines = (bundled_folder("systemd") / "edgeq.service").read_text().splitlines()
    allowed = [line.split("=/")[1].split()[0] for line in lines if line.startswith("DeviceAllow=/")]
    nodes = [sign for kind in KINDS if kind.libraries for sign in kind.signs if sign.startswith("dev/")]
    assert not [node for node in ("dev/vcio", "dev/vcio_gencmd", *nodes) if not fnmatch.filter(allowed, node)]


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({}, "lack of memory"),
        ({"ro.build.version.sdk": 30}, "lack of memory"),
        ({"ro.build.version.sdk": 31}, "child process restrictions"),
        ({"ro.product.model": "Pixel"}, "child process restrictions"),
        (
            {
                "ro.build.version.sdk": 34,
                "persist.sys.fflag.override.settings_enable_monitor_phantom_procs": "false",
            },
            "lack of memory",
        ),
    ],
)
def test_a_kill_is_put_down_to_android_only_where_it_kills_children(tmp_path, properties, cause):
    files = {f"commands/getprop_{name}": value for name, value in properties.items()}
    assert cause in why_killed(Sysroot(lay_out(tmp_path, files)))


def test_a_job_that_android_kills_is_not_blamed_on_memory(monkeypatch):
    monkeypatch.setenv("TERMUX_VERSION", "0.118")
    with subprocess.Popen(["sh", "-c", "kill -9 $$"], stderr=subprocess.PIPE, start_new_session=True) as job:
        message = str(_death(job, b""))
    assert "Android" in message and "memory" not in message
