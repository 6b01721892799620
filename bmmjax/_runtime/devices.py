"""Which devices a job runs on, and in which precision."""

import contextlib
import contextvars
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

DISTRIBUTED = "distributed"
_SMALL_CACHE_PLATFORMS = ("cpu",)

_chosen_devices: contextvars.ContextVar[tuple[jax.Device, ...]] = contextvars.ContextVar(
    "devices", default=()
)


def device_name(device: Any) -> Any:
    """JAX's devices as text, which can be copied and pickled. Anything else stays as it is."""
    devices = device if isinstance(device, list | tuple) else [device]
    if not devices or not all(isinstance(one, jax.Device) for one in devices):
        return device
    local = jax.local_devices(backend=devices[0].platform)
    if not set(devices) <= set(local):
        raise ValueError(
            "device mixes kinds of device, or processes. For several processes, use 'distributed'."
        )
    return f"{devices[0].platform}:{','.join(str(local.index(one)) for one in devices)}"


def find_devices(device: Any) -> list[jax.Device]:
    """The devices that a `device=` option names."""
    name = device_name(device)
    if name in ("all", DISTRIBUTED):
        everywhere = sorted(jax.devices(), key=lambda one: one.process_index)
        return everywhere if name == DISTRIBUTED else jax.local_devices()
    match = re.fullmatch(r"(cpu|gpu|cuda|rocm)(?::(\d+(?:,\d+)*))?", name) if isinstance(name, str) else None
    if match is None:
        raise ValueError(
            f"device is {device!r}, but must be 'cpu', 'gpu', numbered ones such as 'gpu:1' or 'gpu:0,1', "
            "'all', 'distributed', or JAX devices."
        )
    try:
        local = jax.local_devices(backend=match[1])
    except RuntimeError as error:
        raise ValueError(
            f"device is {name!r}, but JAX finds no such device. Install JAX's build for it "
            "(the extra `cuda`), or drop the option."
        ) from error
    numbers = list(dict.fromkeys(map(int, (match[2] or "0").split(","))))
    if max(numbers) >= len(local):
        raise ValueError(f"device is {name!r}, but the last of that kind is '{match[1]}:{len(local) - 1}'.")
    return [local[number] for number in numbers]


@contextlib.contextmanager
def using(device: Any, *, can_distribute: bool = False) -> Iterator[None]:
    """Run this thread's jobs where a `device=` option says. None leaves the choice as it is."""
    if device is None:
        yield
        return
    if not can_distribute and device_name(device) == DISTRIBUTED:
        raise ValueError(
            "device is 'distributed', which only fit_many, DPMixture, DPMixtureRegressor and "
            "DynamicClustering take. Use 'all' for this process's devices."
        )
    devices = find_devices(device)
    token = _chosen_devices.set(tuple(devices))
    try:
        with jax.default_device(next(one for one in devices if is_local(one))):
            yield
    finally:
        _chosen_devices.reset(token)


def is_local(device: jax.Device) -> bool:
    return device.process_index == jax.process_index()


def current_device() -> jax.Device:
    """The device on which this thread's computations run."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def on_accelerator() -> bool:
    """Work is then cut into pieces that fill the device, and otherwise into those that fit a CPU's cache."""
    return current_device().platform not in _SMALL_CACHE_PLATFORMS


def job_devices() -> tuple[jax.Device, ...]:
    """Those that share a job, in every process that takes part."""
    return _chosen_devices.get() or (current_device(),)


def local_devices() -> list[jax.Device]:
    return list(filter(is_local, job_devices()))


def is_distributed() -> bool:
    """Whether each of several processes brings its own part of the data."""
    return not all(map(is_local, job_devices()))


EstimatorClass = TypeVar("EstimatorClass", bound=type)


def _on_its_device(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> Any:
        # Only the fit is a joint effort. After it, each process uses its copy of the model alone.
        is_alone = method.__name__ != "fit" and device_name(self.device) == DISTRIBUTED
        with using(None if is_alone else self.device, can_distribute=getattr(self, "_can_distribute", False)):
            return method(self, *arguments, **options)

    return wrapper


def on_device(estimator: EstimatorClass) -> EstimatorClass:
    """Run the public methods that a class defines where its `device` says."""
    for name, method in list(vars(estimator).items()):
        if inspect.isfunction(method) and not name.startswith(("_", "set_")):
            setattr(estimator, name, _on_its_device(method))
    return estimator


@contextlib.contextmanager
def double_precision(device: jax.Device | None = None) -> Iterator[None]:
    """Compute in float64 in this thread alone, whatever the caller's settings."""
    with (
        jax.enable_x64(True),
        jax.default_device(device or current_device()),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield
