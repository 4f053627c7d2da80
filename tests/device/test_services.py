"""What the service's sandbox and Termux's runit ask of edgeq. scripts/check-systems boots a real systemd."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from edgeq.store.captured import Consent, input_file, read_consent, set_consent
from edgeq.store.control import ask_daemon
from edgeq.store.input_ring import InputRing
from edgeq.store.store import CAPTURED, Store
from tests.devices import eventually, lay_out


def test_inputs_reach_the_daemons_group_where_set_group_id_is_forbidden(tmp_path, monkeypatch):
    def restricted(path, mode):  # as under RestrictSUIDSGID
        if mode & (stat.S_ISUID | stat.S_ISGID):
            raise PermissionError
        os.chmod(path, mode)

    monkeypatch.setattr(Path, "chmod", restricted)
    store, consent = Store(tmp_path), Consent(count=2, every_s=0, shared=True)
    store.folder("m").mkdir(parents=True)
    set_consent(store, "m", consent)
    folder = store.folder("m") / CAPTURED
    assert read_consent(folder) == consent and stat.S_IMODE(folder.stat().st_mode) == 0o770

    group = 4242 if os.geteuid() == 0 else max(os.getgroups(), default=os.getegid())
    os.chown(folder, -1, group)
    ring = InputRing(folder)
    ring.offer([np.zeros(3)], 0)
    ring.save()
    kept = input_file(folder, 0).stat()
    assert (kept.st_gid, stat.S_IMODE(kept.st_mode)) == (group, 0o640)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("runsvdir"), reason="needs runit")
def test_the_daemon_starts_under_runit_from_a_shell_that_knows_no_services(tmp_path):
    prefix, state = tmp_path / "usr", tmp_path / "state"
    start = 'runsvdir "$PREFIX/var/service" >/dev/null 2>&1 & echo $! >"$PREFIX/pid"'
    lay_out(prefix, {"etc/profile.d/start-services.sh": start, "bin/termux-wake-lock": "#!/bin/sh"})
    (prefix / "bin/termux-wake-lock").chmod(0o755)
    (prefix / "bin/sh").symlink_to("/bin/sh")
    shell = {
        "PREFIX": prefix,
        "HOME": tmp_path,
        "EDGEQ_STATE_DIR": state,
        "PATH": f"{prefix}/bin:/usr/bin:/bin",
    }
    try:
        command = [sys.executable, "-m", "edgeq", "service", "install", "--init", "termux"]
        done = subprocess.run(command, env=shell, capture_output=True, text=True)
        assert done.returncode == 0 and "new shell" in done.stdout, done.stderr
        eventually(lambda: ask_daemon(state, "status"))
    finally:
        os.kill(int((prefix / "pid").read_text()), signal.SIGHUP)  # runsvdir then stops its services
    eventually(lambda: not ask_daemon(state, "status"))
