import random
import shutil
import socket
import stat
import subprocess
from dataclasses import replace

import pytest

from edgeq.api.fleet.connection import read_settings
from edgeq.errors import EdgeqError
from edgeq.fleet import credentials
from edgeq.fleet.broker_check import check_broker
from edgeq.fleet.link import LONGEST_RETRY_S, retry_delay_s
from edgeq.fleet.operator.session import BrokerSession, Message
from edgeq.fleet.settings import Broker
from tests.broker import free_port, wait_for
from tests.fleet.site import Site


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("secure"), secure=True)
    for name in ("pi-1", "pi-2"):
        site.enrol(name)
    with site:
        yield site


def refusal(settings):
    with pytest.raises(EdgeqError) as raised, BrokerSession(settings):
        pass
    return str(raised.value)


def test_retries_back_off_up_to_a_limit_and_spread_a_fleet_out():
    chance = random.Random(0)
    first, late = ([retry_delay_s(failures, chance) for _ in range(1000)] for failures in (0, 10_000))
    assert max(first) <= 0.5 and max(late) <= LONGEST_RETRY_S
    assert len({int(delay) for delay in late}) > 50


def test_any_node_of_a_cluster_will_do(site):
    settings = read_settings(site.home.config_file)
    with BrokerSession(
        replace(settings, brokers=(Broker("127.0.0.1", free_port()), *settings.brokers))
    ) as session:
        assert session.link.connected


def test_a_certificate_is_checked_for_its_issuer_and_its_host(secure):
    settings = read_settings(secure.home.config_file)
    assert "not trusted" in refusal(replace(settings, ca_file=None))
    assert "not trusted" in refusal(
        replace(settings, brokers=(replace(settings.brokers[0], host="localhost"),))
    )


def test_a_silent_peer_cannot_hold_a_tls_handshake_for_a_whole_keepalive(secure, monkeypatch):
    monkeypatch.setattr(credentials, "HANDSHAKE_S", 0.05)
    tls = credentials.load_credentials(read_settings(secure.home.config_file)).tls
    with socket.create_server(("127.0.0.1", 0)) as silent:
        plain = socket.create_connection(silent.getsockname())
        with tls.wrap_socket(plain, server_hostname="127.0.0.1", do_handshake_on_connect=False) as wrapped:
            wrapped.settimeout(120)  # as paho 2.1 does
            with pytest.raises(TimeoutError):
                wrapped.do_handshake()
            assert wrapped.gettimeout() == 0.05


@pytest.mark.slow
def test_an_idle_link_keeps_to_a_shorter_keepalive_that_the_broker_sets(tmp_path):
    site = Site(tmp_path, secure=True)
    with (site.home.path / "broker/mosquitto.conf").open("a") as configuration:
        configuration.write("max_keepalive 10\nlog_type all\n")  # the least that Mosquitto takes
    settings, log = read_settings(site.home.config_file), tmp_path / f"mosquitto-{site.broker.port}.log"
    with site, BrokerSession(replace(settings, protocol="5")) as session:
        wait_for(lambda: session.loop.run_for(0.2) or "PINGREQ" in log.read_text() or session.connections > 1)
        assert session.connections == 1


def test_a_password_may_come_from_the_environment_and_a_wrong_one_is_named(secure, monkeypatch):
    settings = replace(read_settings(secure.home.config_file), password_file=None)
    monkeypatch.setenv("EDGEQ_MQTT_PASSWORD", "hunter2")
    assert "refused the login" in refusal(settings) and "hunter2" not in refusal(settings)
    monkeypatch.setenv("EDGEQ_MQTT_PASSWORD", (secure.home.path / "password").read_text().strip())
    with BrokerSession(settings) as session:
        assert session.link.connected


def test_the_generated_acl_confines_a_device_to_its_own_topics(secure):
    secure.device("pi-2")
    with BrokerSession(replace(read_settings(secure.enrol("pi-1")), protocol="5")) as session:
        assert "pi-2" not in session.devices
        for device, kind in (("pi-2", "state"), ("pi-2", "cmd"), ("pi-1", "desired"), ("_shelf", "blob/0/0")):
            with pytest.raises(EdgeqError, match=f"refused edgeq/v1/default/{device}/{kind}"):
                session.deliver([Message(session.topic(device, kind), b"{}")])


def test_what_the_broker_refuses_is_kept_and_sent_once_it_is_allowed(tmp_path):
    site = Site(tmp_path, secure=True)
    site.enrol("pi-1")
    acl = site.home.path / "broker/acl"
    acl.write_text((whole := acl.read_text()).replace("%u/event", "%u/other"))
    with site:
        device = site.device("pi-1", protocol="5")
        for number in range(10):  # more than a window, so they could hold up the result below
            device.node.event({"kind": "test", "message": str(number)})
        wait_for(lambda: "Not authorized" in (device.node.problem or ""))
        assert site.fleet("send", "probe", "--all").code == 0
        assert len(list(device.folder.glob("fleet/outbox/*.event"))) == 10
        acl.write_text(whole)
        site.broker.restart()
        wait_for(lambda: not list(device.folder.glob("fleet/outbox/*")))


def test_forget_revokes_the_login_and_enrolling_again_does_not_revive_it(tmp_path):
    site = Site(tmp_path, secure=True)
    shutil.copytree(site.enrol("lost").parent, tmp_path / "stolen")
    stolen = read_settings(tmp_path / "stolen/edgeq.yaml")
    with site:
        site.device("lost").stop()
        assert "SIGHUP" in site.fleet("forget", "lost").out
        site.enrol("lost")
        site.broker.restart()
        assert "refused the login" in refusal(stolen)
        site.device("lost")


@pytest.mark.parametrize(
    ("line", "lacking"),
    [("", None), ("retain_available false", "a login"), ("max_packet_size 70000", "messages of 120,000")],
)
def test_the_brokers_abilities_are_found_out_with_a_devices_own_login(tmp_path, line, lacking):
    site = Site(tmp_path, secure=True)
    settings = read_settings(site.enrol("pi-1"))
    with (site.home.path / "broker/mosquitto.conf").open("a") as configuration:
        configuration.write(line + "\n")
    with site:
        found = list(check_broker(settings))
    failed = [each.what for each in found if each.fix]
    assert (
        [what.startswith(lacking) for what in failed] == [True]
        if lacking
        else (len(found), failed) == (6, [])
    )


def test_nothing_that_init_writes_is_open_to_others(tmp_path):
    home = Site(tmp_path, secure=True).home.path
    assert not [path for path in (home, *home.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_a_client_certificate_is_presented(tmp_path):
    site = Site(tmp_path, secure=True)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=_operator"
    subprocess.run([*command.split(), "-keyout", "key", "-out", "crt"], cwd=tmp_path, check=True, umask=0o077)
    with (site.home.path / "broker/mosquitto.conf").open("a") as conf:
        conf.write(f"cafile {tmp_path}/crt\nrequire_certificate true\nuse_identity_as_username true\n")
    settings = replace(read_settings(site.home.config_file), username=None, password_file=None)
    with site:
        assert refusal(settings)
        with BrokerSession(
            replace(settings, cert_file=tmp_path / "crt", key_file=tmp_path / "key")
        ) as session:
            assert session.link.connected


def test_two_devices_with_one_id_are_reported_until_one_leaves(site):
    heard = site.broker.subscribe()
    site.device("pi-1")
    twin = site.device("other", device="pi-1", wait=False)
    assert (
        "Give each its own" in heard.wait("event", lambda event: event["kind"] == "duplicate_id")["message"]
    )
    wait_for(lambda: "duplicate id" in site.fleet("list").out)
    twin.stop()
    site.wait_device("pi-1", lambda device: device.online and not device.state.duplicate_id)


def test_a_paho_without_the_overridden_method_is_named_and_never_connects(site, monkeypatch):
    monkeypatch.delattr("paho.mqtt.client.Client._sock_recv")
    assert "Install 'paho-mqtt" in refusal(read_settings(site.home.config_file))
