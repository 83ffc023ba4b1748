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
MAX_SAMPLES = 512  # At this number, every second sample is dropped and the interval doubles.
MIN_ENERGY_WINDOW_S = 2.0  # The energy counter moves in coarse steps, as much as 0.1 s apart.
SYSFS_ADDRESS_LENGTH = len("0000:dc:00.0")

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
    """Samples a GPU's load, power, temperature and clocks on a thread of its own, from `start` to `stop`."""

    def __init__(self, uuid: str | None) -> None:
        """Find the GPU by its UUID, since NVML's indices ignore CUDA_VISIBLE_DEVICES. With None, nothing is sampled."""
        self._handle = _gpu_handle(uuid) if uuid else None
        self._started = threading.Event()
        self._stopped = threading.Event()
        self._readings: GpuReadings | None = None
        self._thread = threading.Thread(target=self._watch, name="nvml", daemon=True)
        if self._handle is not None:
            self._thread.start()

    def start(self) -> None:
        """Let the waiting thread begin to sample."""
        self._started.set()

    def stop(self) -> GpuReadings | None:
        """End the sampling and return the readings, or None if there is no GPU to read."""
        self._stopped.set()
        if self._handle is not None:
            self._thread.join()
        return self._readings

    def _watch(self) -> None:
        """Wait for `start`, take samples until `stop`, and keep them with the energy that was used in between."""
        self._started.wait()
        start = time.perf_counter()
        first_mj = self._energy_mj()
        samples: list[GpuSample] = []
        interval_s = INTERVAL_S
        # The first sample waits too, since NVML's rates would still be those of the warm-up.
        while not self._stopped.wait(interval_s):
            samples.append(self._sample(time.perf_counter() - start))
            if len(samples) == MAX_SAMPLES:
                samples = samples[1::2]
                interval_s *= 2
        last_mj = self._energy_mj()
        energy_j = _energy_between(first_mj, last_mj, window_s=time.perf_counter() - start)
        self._readings = GpuReadings(energy_j, samples)

    def _energy_mj(self) -> int | None:
        """Return the GPU's energy counter in millijoules, or None if it has none."""
        return _read(lambda: int(pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)))

    def _sample(self, time_s: float) -> GpuSample:
        """Return the GPU's present readings, as the sample at `time_s`. Each one that is not supported is None."""
        gpu = self._handle
        return GpuSample(
            time_s=time_s,
            utilization=_read(lambda: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100),
            memory_bytes=_read(lambda: int(pynvml.nvmlDeviceGetMemoryInfo(gpu).used)),
            power_w=_read(lambda: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000),
            temperature_c=_read(lambda: float(pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU))),
            sm_clock_mhz=_read(lambda: float(pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM))),
            memory_clock_mhz=_read(lambda: float(pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM))),
            throttle_reasons=_throttle_reasons(gpu),
        )


def _throttle_reasons(gpu: Any) -> list[str] | None:
    """Return the reasons for which the GPU's clocks are held down now, or None if the driver does not tell."""
    bits = _read(lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu))
    if bits is None:  # Drivers before 535 have the call under its old name.
        bits = _read(lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu))
    if bits is None:
        return None
    return [name for bit, name in THROTTLE_REASONS.items() if bits & bit]


def _energy_between(first_mj: int | None, last_mj: int | None, window_s: float) -> float | None:
    """Return the joules between two readings of the energy counter, or None if they do not tell that reliably."""
    if first_mj is None or last_mj is None:
        return None
    if window_s < MIN_ENERGY_WINDOW_S or last_mj <= first_mj:
        return None
    return (last_mj - first_mj) / 1000


def driver_version() -> str | None:
    """Return the version of the NVIDIA driver, or None if there is no driver."""
    _read(pynvml.nvmlInit)
    return _read(lambda: str(pynvml.nvmlSystemGetDriverVersion()))


def active_nvlinks(uuid: str) -> int | None:
    """Return the number of the GPU's NVLinks that are active, or None if the GPU is not found."""
    gpu = _gpu_handle(uuid)
    if gpu is None:
        return None
    active = 0
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if _read(functools.partial(pynvml.nvmlDeviceGetNvLinkState, gpu, link)):
            active += 1
    return active


def pci_address(uuid: str) -> str | None:
    """Return the GPU's PCI address as sysfs spells it, or None. NVML gives the domain eight digits, and sysfs four."""
    gpu = _gpu_handle(uuid)
    if gpu is None:
        return None
    address = _read(lambda: str(pynvml.nvmlDeviceGetPciInfo(gpu).busId))
    if address is None:
        return None
    return address[-SYSFS_ADDRESS_LENGTH:].lower()


def _gpu_handle(uuid: str) -> Any:
    """Return NVML's handle of the GPU or MIG instance with that UUID, or None if it is not found."""
    _read(pynvml.nvmlInit)
    handle = _read(lambda: pynvml.nvmlDeviceGetHandleByUUID(uuid))
    if handle is None:  # We gave torch's bare UUID the prefix "GPU-", but that of a MIG instance is "MIG-".
        handle = _read(lambda: pynvml.nvmlDeviceGetHandleByUUID(uuid.replace("GPU-", "MIG-")))
    return handle


def _read(reading: Callable[[], T]) -> T | None:
    """Return the result of a call to NVML, or None if the driver, the GPU or the bindings do not support it."""
    try:
        return reading()
    except (pynvml.NVMLError, AttributeError):  # AttributeError: this release of the bindings lacks the call.
        return None
