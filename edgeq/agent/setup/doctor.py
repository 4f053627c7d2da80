"""What works on this device, what does not, and the fix."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgeq.agent.config import Config
from edgeq.agent.monitor import Monitor
from edgeq.agent.status import unknown_models
from edgeq.device.android import LIFT_THE_LIMIT, may_kill_children
from edgeq.device.board import read_firmware_flags
from edgeq.device.snapshot import Snapshot
from edgeq.device.sysroot import Sysroot
from edgeq.errors import EdgeqError
from edgeq.files import cache_folder
from edgeq.quantizer.jobs import SelfTestJob, Trait
from edgeq.runtime.backends import HALF_PRECISION, find_accelerators, runtime_has_gpu
from edgeq.runtime.child import Limits, run_job
from edgeq.store.control import ask_daemon
from edgeq.store.integrity import Integrity
from edgeq.store.set_aside import read_set_aside
from edgeq.store.store import CACHE, Store
from edgeq.units import format_bytes

LEAST_FREE_BYTES = 100_000_000
OK, LIMITED, BROKEN = "ok", "limited", "broken"


@dataclass(frozen=True)
class Finding:
    part: str
    verdict: str  # "limited" where edgeq works without it
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class RuntimeCheck:
    runtime: str | None = None  # its name and version
    forms: dict[str, bool] = field(default_factory=dict)  # whether each kernel form gives the right numbers
    profile: tuple[Trait, ...] = ()
    error: str | None = None


def check_runtime(config: Config, retake_profile: bool) -> RuntimeCheck:
    job = SelfTestJob(str(cache_folder()), str(config.state_dir / CACHE), retake_profile)
    try:
        answer = run_job(job, Limits(seconds=300, low_priority=False))
    except EdgeqError as error:
        return RuntimeCheck(error=str(error))
    return RuntimeCheck(answer.runtime, answer.forms, answer.profile)


def examine(config: Config, self_test: RuntimeCheck) -> Iterator[Finding]:
    """Changes nothing in the store."""
    monitor = Monitor(config)
    source = config.path or "no file, so the defaults"
    yield Finding(
        "settings", OK, f"{source}; profile {monitor.profile.name}, strategy {monitor.profile.strategy}"
    )
    yield from _runtime(self_test)
    yield from _cpu_profile(self_test.profile)
    yield from _sensors(monitor.snapshot)
    yield from _platform(Sysroot(config.sysroot), monitor.snapshot)
    try:
        store = Store(config.state_dir)
        yield from _accelerators(config, monitor.snapshot, store)
        yield from _store(store)
        for name, fix in unknown_models(store, config.models).items():
            yield Finding("settings", LIMITED, f"'models' names '{name}', which is not in the store", fix)
    except (EdgeqError, OSError) as error:
        yield Finding("store", BROKEN, str(error), "Check the folder, or name another with --state-dir.")
    yield from _daemon_and_broker(config)


def _runtime(self_test: RuntimeCheck) -> Iterator[Finding]:
    if self_test.error:
        yield Finding("runtime", BROKEN, self_test.error, "docs/install.md has the recipe for each system.")
        return
    lacking = [name for name, works in self_test.forms.items() if not works]
    passed = f"{len(self_test.forms) - len(lacking)} of {len(self_test.forms)}"
    yield Finding("runtime", OK, f"{self_test.runtime}; {passed} kernel forms give the right numbers")
    if lacking:
        fix = "Nothing to do: edgeq avoids them. A newer runtime may have more."
        yield Finding("kernels", LIMITED, f"wrong or missing here: {', '.join(lacking)}", fix)


def _cpu_profile(traits: Sequence[Trait]) -> Iterator[Finding]:
    for trait in traits:
        verdict = "a clear gain" if trait.is_faster else "no clear gain"
        found = "wrong or missing here" if trait.ratio is None else f"{trait.ratio:g} of the time, {verdict}"
        detail = f"{trait.runtime.split()[0]}, {trait.name}: {found}"
        if trait.differs_in_store:
            fix = "The store's builds found otherwise. 'edgeq doctor --retake-profile' measures both again."
            yield Finding("cpu", LIMITED, detail, fix)
        else:
            yield Finding("cpu", OK, detail)


def _sensors(snapshot: Snapshot) -> Iterator[Finding]:
    android = snapshot.platform == "android"
    termux_api = "Run 'pkg install termux-api' and install the Termux:API app."
    celsius = snapshot.thermal.celsius if snapshot.thermal.celsius is not None else snapshot.battery.celsius
    available, percent = snapshot.memory.available_bytes, snapshot.battery.percent
    if celsius is None:
        fix = termux_api if android else "Make /sys/class/thermal readable. A virtual machine has no sensor."
        yield Finding("heat", LIMITED, "no sensor, so heat causes no switch", fix)
    else:
        yield Finding("heat", OK, f"{celsius:.0f} °C at {snapshot.thermal.sensor or 'the battery'}")
    if available is None:
        yield Finding("memory", LIMITED, "unknown, so memory causes no switch", "Mount /proc.")
    else:
        yield Finding("memory", OK, f"{format_bytes(available)} available")
    if percent is None:
        fix = (
            termux_api
            if android
            else "If there is one, load its driver, so that it is in /sys/class/power_supply."
        )
        yield Finding("battery", LIMITED, "none found, so the device counts as mains powered", fix)
    else:
        yield Finding("battery", OK, f"{percent:.0f}%")
    if snapshot.power.under_voltage:
        yield Finding(
            "supply", LIMITED, "its voltage is too low", "Use a stronger supply or a shorter cable."
        )
    if snapshot.power.meter:
        yield Finding("energy", OK, f"measured by {snapshot.power.meter}")
    else:
        fix = "An INA2xx rail, a draining battery or readable RAPL counters would measure it."
        yield Finding("energy", LIMITED, "no meter, so CPU time stands in for it", fix)


def _platform(root: Sysroot, snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.platform == "raspberry-pi" and read_firmware_flags(root) is None:
        fix = "Install vcgencmd, and add this user to the group 'video'."
        yield Finding("firmware", LIMITED, "no answer, so throttling is told from the temperature", fix)
    if may_kill_children(root):
        yield Finding("android", LIMITED, "it may kill a build for using much CPU", LIFT_THE_LIMIT)


def _accelerators(config: Config, snapshot: Snapshot, store: Store) -> Iterator[Finding]:
    for npu in snapshot.npus:
        if not npu.usable:
            yield Finding(npu.name, LIMITED, npu.reason, "Given a delegate, name it under 'delegates'.")
    if (snapshot.gpu or config.gpu) and not runtime_has_gpu():
        yield Finding("gpu", LIMITED, "this runtime has no GPU accelerator", "Install ai-edge-litert.")
    aside, cards = read_set_aside(store), []
    for name in store.names():
        try:
            cards += store.live(name)[1].cards
        except EdgeqError:
            continue
    for backend in find_accelerators(snapshot, config.delegates, config.gpu):
        rungs = sum(card.backend == backend.name for card in cards)
        if backend.name in aside:
            yield Finding(
                backend.name, LIMITED, f"set aside: {aside[backend.name]['reason']}", "Update its library."
            )
        elif rungs:
            yield Finding(backend.name, OK, f"gave verified outputs for {rungs} variant(s)")
        elif backend == HALF_PRECISION:
            yield Finding(backend.name, OK, "the CPU has it; a model gets the rung where it measures faster")
        else:
            fix = "It is tried on each model that you add."
            fix += "" if backend.library else " It needs a Vulkan driver."
            yield Finding(backend.name, LIMITED, "found, and has run no model yet", fix)


def _store(store: Store) -> Iterator[Finding]:
    existing = next(folder for folder in (store.root, *store.root.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if not os.access(existing, os.W_OK):
        fix = "Run commands that change it with sudo, or name another with --state-dir."
        yield Finding("store", LIMITED, f"{existing} is read-only for this user", fix)
    elif free < LEAST_FREE_BYTES:
        yield Finding("store", LIMITED, f"only {format_bytes(free)} is free on its disk", "Free some space.")
    else:
        yield Finding("store", OK, f"{store.root}, {format_bytes(free)} free")
    for name in store.names():
        yield _model(store, name)


def _model(store: Store, name: str) -> Finding:
    mend = "Run 'edgeq run'; it repairs and finishes what it can."
    try:
        entry, release = store.live(name)
    except EdgeqError as error:
        return Finding(name, BROKEN, str(error), mend)
    folder, is_whole = store.release_folder(name, release.id), Integrity(store).is_whole
    damaged = [key for key, each in release.variants.items() if not is_whole(folder / each.file, each.sha256)]
    if damaged:
        return Finding(name, BROKEN, f"damaged: {', '.join(damaged)}", mend)
    return Finding(
        name, OK, f"{len(release.variants)} whole variant(s), on {entry.active and entry.active.rung}"
    )


def _daemon_and_broker(config: Config) -> Iterator[Finding]:
    if ask_daemon(Path(config.state_dir).absolute(), "status"):
        yield Finding("daemon", OK, "running")
    else:
        fix = "Run 'edgeq run', or 'edgeq service install'."
        yield Finding("daemon", LIMITED, "does not answer, so nothing switches", fix)
    if config.fleet:
        from edgeq.fleet.broker_check import check_broker

        for broker in config.fleet.brokers:
            for ability in check_broker(replace(config.fleet, brokers=(broker,))):
                verdict, verb = (BROKEN, "fails") if ability.fix else (OK, "passes")
                yield Finding("broker", verdict, f"{broker} {verb}: {ability.what}", ability.fix)
