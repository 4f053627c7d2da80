import pytest

from edgeq.documents import Section, parse_document, read_document
from edgeq.errors import InputError
from edgeq.fleet.credentials import load_credentials, read_secret
from edgeq.fleet.settings import Broker, parse_broker, read_fleet_settings


def read(text, broker=None):
    return read_fleet_settings(parse_document(text.encode(), "edgeq.yaml"), broker)


def test_no_broker_means_no_fleet_and_the_flag_overrides_the_file():
    assert read("device: pi-1") is None
    assert read("broker: mqtt://a", "mqtts://b").brokers == (Broker("b", 8883, True),)
    assert read_fleet_settings(Section(None, "--broker"), "localhost").name == "default"


@pytest.mark.parametrize(
    ("text", "broker"),
    [
        ("MQTT://hub.local:1884/", Broker("hub.local", 1884)),
        ("hub", Broker("hub", 1883)),
        ("mqtts://[::1]", Broker("::1", 8883, True)),
    ],
)
def test_a_broker_is_read_as_people_write_it(text, broker):
    assert parse_broker(text) == broker == parse_broker(str(broker))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("broker: http://hub", "not a broker"),
        ("broker: mqtt://hub:99999", "not a broker"),
        ("broker: mqtt://me:hunter2@hub", "cannot hold a password"),
        ("password: hunter2", "password_file"),
        ("trusted_keys: hunter2", "not a public key"),
        ("device: pi/+/#", "cannot be a name"),
        ("device: _shelf", "cannot be a name"),
        ("tags: [north, 'a b']", "cannot be a name"),
        ("brokr: hub", "Did you mean 'broker'"),
        ("keepalive: 0", "out of range"),
        ("ca_file: nowhere.pem", "no such file"),
        (f"{{broker: hub, ca_file: {__file__}}}", "has no TLS"),
        (f"{{broker: hub, password_file: {__file__}}}", "needs a user"),
    ],
)
def test_a_mistake_names_its_line_and_echoes_no_secret(text, complaint):
    with pytest.raises(InputError, match=f"line 1: .*{complaint}") as raised:
        read(text)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_password_lies_beside_the_configuration_in_any_encoding(tmp_path, encoding):
    (tmp_path / "secret").write_bytes("pässword\r\n".encode(encoding))
    (tmp_path / "secret").chmod(0o600)
    (tmp_path / "edgeq.yaml").write_text("{broker: hub, username: me, password_file: secret}")
    credentials = load_credentials(read_fleet_settings(read_document(tmp_path / "edgeq.yaml"), None))
    assert credentials.password == "pässword" and "pässword" not in repr(credentials)


def test_a_secret_that_others_can_read_is_refused(tmp_path):
    (tmp_path / "secret").write_text("x")
    (tmp_path / "secret").chmod(0o644)
    with pytest.raises(InputError, match="chmod"):
        read_secret(tmp_path / "secret")
