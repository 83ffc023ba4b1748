"""A rank's own GPU through NVML, read on a thread of its own. Any reading may be missing, and so may the driver."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

from scaling.record.result import GpuReadings, GpuSample

T = TypeVar("T")

INTERVAL_S = 0.5
MOST_SAMPLES = 512  # beyond it, every second one is dropped and the interval doubles
SHORTEST_ENERGY_WINDOW_S = 2.0  # the counter moves in coarse steps, as much as 0.1 s apart

# Bit 0x1 is left out: it means idle.
THROTTLE_REASONS = {
    0x2: "application_clocks",
    0x4: "power_cap",
    0x8: "hardware_slowdown",
    0x10: "sync_boost",
    0x20: "software_thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
    0x100: "display_clocks",
}


class GpuSampler:
    def __init__(self, uuid: str | None) -> None:
        """By UUID, since NVML's indices ignore CUDA_VISIBLE_DEVICES."""
        self._handle = _find(uuid) if uuid else None
        self._opened, self._closed = threading.Event(), threading.Event()
        self._readings: GpuReadings | None = None
        self._thread = threading.Thread(target=self._watch, name="nvml", daemon=True)
        if self._handle is not None:
            self._thread.start()

    def start(self) -> None:
        self._opened.set()

    def stop(self) -> GpuReadings | None:
        self._closed.set()
        if self._handle is not None:
            self._thread.join()
        return self._readings

    def _watch(self) -> None:
        self._opened.wait()
        start, first_mj = time.perf_counter(), self._energy_mj()
        samples: list[GpuSample] = []
        interval_s = INTERVAL_S
        while not self._closed.wait(interval_s):  # not at once: NVML's rates would still be those of the warm-up
            samples.append(self._sample(time.perf_counter() - start))
            if len(samples) == MOST_SAMPLES:
                samples, interval_s = samples[1::2], 2 * interval_s
        last_mj, energy_j = self._energy_mj(), None
        if first_mj is not None and last_mj is not None and time.perf_counter() - start >= SHORTEST_ENERGY_WINDOW_S:
            energy_j = (last_mj - first_mj) / 1000 if last_mj > first_mj else None
        self._readings = GpuReadings(energy_j, samples)

    def _energy_mj(self) -> int | None:
        return _read(lambda: int(pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)))

    def _sample(self, time_s: float) -> GpuSample:
        gpu = self._handle
        # Drivers from 535 on have a new name for this call.
        bits = _read(lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu))
        if bits is None:
            bits = _read(lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu))
        return GpuSample(
            time_s=time_s,
            utilization=_read(lambda: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100),
            memory_bytes=_read(lambda: int(pynvml.nvmlDeviceGetMemoryInfo(gpu).used)),
            power_w=_read(lambda: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000),
            temperature_c=_read(lambda: float(pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU))),
            sm_clock_mhz=_read(lambda: float(pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM))),
            memory_clock_mhz=_read(lambda: float(pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM))),
            throttle_reasons=None if bits is None else [name for bit, name in THROTTLE_REASONS.items() if bits & bit],
        )


def driver_version() -> str | None:
    _read(pynvml.nvmlInit)
    return _read(lambda: str(pynvml.nvmlSystemGetDriverVersion()))


def active_nvlinks(uuid: str) -> int | None:
    if (gpu := _find(uuid)) is None:
        return None
    state = functools.partial(pynvml.nvmlDeviceGetNvLinkState, gpu)
    return sum(bool(_read(functools.partial(state, link))) for link in range(pynvml.NVML_NVLINK_MAX_LINKS))


def pci_address(uuid: str) -> str | None:
    """As sysfs spells it: NVML gives the domain eight digits."""
    gpu = _find(uuid)
    return None if gpu is None else _read(lambda: str(pynvml.nvmlDeviceGetPciInfo(gpu).busId)[-12:].lower())


def _find(uuid: str) -> Any:
    _read(pynvml.nvmlInit)
    handle = _read(lambda: pynvml.nvmlDeviceGetHandleByUUID(uuid))
    if handle is None:  # torch gives no prefix, and a MIG instance has its own
        handle = _read(lambda: pynvml.nvmlDeviceGetHandleByUUID(uuid.replace("GPU-", "MIG-")))
    return handle


def _read(reading: Callable[[], T]) -> T | None:
    try:
        return reading()
    except (pynvml.NVMLError, AttributeError):  # the latter where this release of the bindings lacks the call
        return None
