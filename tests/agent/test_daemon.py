import signal
import socket
import stat

from edgeq.store.control import SOCKET, ask_daemon
from tests.broker import Broker
from tests.devices import Device, eventually, lay_out


def test_it_follows_the_sensors_and_reports_over_mqtt(device, tmp_path):
    with Broker(tmp_path) as broker:
        messages = broker.subscribe()
        with device.daemon("--broker", broker.url):
            assert messages.wait("metrics")["snapshot"]["thermal"]["celsius"] == 45
            device.sense(available_kb=40_000)
            assert messages.wait("event", lambda each: each["kind"] == "switch")["active"] != "float"
            messages.wait("state", lambda each: "of memory" in each["models"]["m"]["reason"])
            broker.stop()
            device.sense(available_kb=3_000_000)
            eventually(lambda: device.variant() == "float")


def test_run_once_reports_and_exits(device, tmp_path):
    with Broker(tmp_path) as broker:
        messages = broker.subscribe()
        device.json("run", "--once", "--broker", broker.url)
        assert messages.wait("metrics")["models"]["m"]["active"].startswith("float")


def test_idle_it_writes_nothing_and_it_has_the_store_to_itself(device):
    with device.daemon():
        eventually(device.idle)
        before = device.files()
        for celsius in range(40, 60):
            device.sense(celsius)
            assert ask_daemon(device.state, "refresh")["daemon"]
        assert device.files() == before
        assert stat.S_IMODE((device.state / SOCKET).stat().st_mode) == 0o600
        assert ask_daemon(device.state, "report", model="m", rung="float", latency_ms="x") is None
        second = device.run("run")
        assert second.returncode == 1 and "already runs" in second.stderr
        assert device.json("pin", "m", "int8")["models"]["m"]["active"] == "int8"


def test_a_hot_device_leaves_the_ladder_until_it_has_cooled(stocked, tmp_path):
    device = Device(tmp_path / ("long" * 30))  # too long for a socket's address
    device.sense(celsius=85)
    assert "left to the daemon" in device.run("add", "m", stocked.source, "--data", stocked.samples).stderr
    with device.daemon():
        assert device.idle() and list(device.cards()) == ["float"]
        device.sense(celsius=45)
        eventually(lambda: "int8" in device.cards())


def test_a_damaged_active_variant_is_left_set_aside_and_rebuilt(device):
    device.json("pin", "m", "int8")
    with device.daemon():
        device.current().write_bytes(b"rot")
        eventually(lambda: list(device.state.glob("quarantine/m-int8*")))
        eventually(lambda: device.variant() == "int8" and device.cards().get("int8"))
        assert device.current().stat().st_size == device.cards()["int8"]["bytes"]


def test_a_job_that_always_fails_is_reported_once_and_backs_off(device):
    device.set_profile(precisions="dynamic")
    device.configure(jobs="memory_limit: 1MB")
    with device.daemon():
        eventually(lambda: "memory limit" in device.log.read_text())
        assert all(eventually(device.idle) for _ in range(10))
    assert device.log.read_text().count("tried again in 1 min") == 1


def test_a_killed_job_is_logged_before_the_rest_of_the_ladder_is_tried(device):
    device.set_profile(precisions="dynamic, int4")
    device.configure(jobs="memory_limit: 1MB")
    with device.daemon():
        eventually(lambda: "tried again" in device.log.read_text())
    first, second, *_ = (line for line in device.log.read_text().splitlines() if "memory limit" in line)
    assert "Building dynamic failed" in first and "int4" not in first and "Building int4 failed" in second


def test_a_new_power_mode_has_the_cards_measured_again(device):
    before = device.cards()
    lay_out(device.board, {"var/lib/nvpmodel/status": "pmode:0001"})
    with device.daemon():
        eventually(lambda: device.cards() != before)
    assert device.cards()["int8"]["quality"] == before["int8"]["quality"]


def test_sighup_reloads_the_profile_and_a_bad_edit_keeps_the_old_one(device):
    with device.daemon() as daemon:
        device.set_profile("strategy: thermal")
        daemon.send_signal(signal.SIGHUP)
        eventually(lambda: ask_daemon(device.state, "status")["strategy"] == "thermal")
        device.set_profile("strategy: termal")
        daemon.send_signal(signal.SIGHUP)
        eventually(lambda: "Did you mean 'thermal'" in device.log.read_text())
        assert ask_daemon(device.state, "status")["strategy"] == "thermal"
        assert "reload was rejected" in (shown := device.run("status").stdout) and "'thermal'?" in shown
        device.set_profile()
        device.configure("modles: {}")
        daemon.send_signal(signal.SIGHUP)
        eventually(lambda: "Did you mean 'models'" in device.log.read_text())
        assert "modles" in device.json("status", "--state-dir", device.state)["rejected_reload"]
        device.configure("models: {mm: {latency_budget: 5ms}}")
        daemon.send_signal(signal.SIGHUP)
        eventually(lambda: "'mm', which is not in the store. Did you mean 'm'?" in device.log.read_text())
        assert ask_daemon(device.state, "status")["rejected_reload"] is None


def test_systemd_hears_that_it_is_ready_and_alive(device, tmp_path_factory):
    address = str(tmp_path_factory.mktemp("n") / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address)
        systemd.settimeout(90)
        with device.daemon(environment={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "200000"}):
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
