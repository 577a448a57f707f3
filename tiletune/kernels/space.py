"""A workload on a device: its configs, their limits, plans and costs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune import bounds
from tiletune.devices.ascend.chip import AscendChip
from tiletune.devices.base import Device
from tiletune.errors import InputError, shown, unknown
from tiletune.files import blamed_on
from tiletune.kernels.base import Workload
from tiletune.kernels.family import member
from tiletune.kernels.fields import integer
from tiletune.kernels.limits import Columns, Config, Limit, Times, columns_of, count, take

if TYPE_CHECKING:
    from tiletune.devices.ascend.simulation import Timeline

Arrays = Mapping[str, NDArray[Any]]
Runner = Callable[[Config], float]
"""Measures one config in microseconds. Any exception is that trial's reason for failing."""


class Breakdown(NamedTuple):
    """Where one config's predicted time goes."""

    pipe_us: Mapping[str, float]
    """Busy time of each pipe on the busiest core."""
    core_us: Sequence[float]
    """Busy time of each core of the chip; 0 for an idle one."""
    launch_us: float
    l2_hit_rate: float | None
    operations: float
    """Useful arithmetic, without padding."""
    compulsory_bytes: float
    """Inputs read once and outputs written once."""
    peak_operations_per_us: float
    peak_bytes_per_us: float


class Space(ABC):
    """Every legal config of a workload on a device.

    Making one and checking one config take microseconds, since every lookup does both; anything
    heavier is computed on first use. All methods but `runner` and `function` are pure.
    """

    model_version: ClassVar[int | None] = 1
    """Raised when the cost model's formulas change. None: there is no cost model."""

    has_runner: ClassVar[bool] = False
    """Whether the device has its own way to measure."""

    def __init__(self, workload: Workload, device: Device) -> None:
        self.workload = workload
        self.device = device

    @property
    @abstractmethod
    def parameters(self) -> tuple[str, ...]:
        """The names in a config, in the order they are shown."""

    @property
    def default_trials(self) -> int:
        """The budget of a measuring job that names none."""
        return 50

    @abstractmethod
    def limits(self, c: Config | Columns) -> Iterable[Limit]:
        """All that makes a config legal. Checking stops at the first limit broken, so yield the
        ranges of parameters before anything that divides by them."""

    @abstractmethod
    def candidates(self) -> Columns:
        """The configs worth considering, before limits, in a fixed order and without repeats.

        May leave out a legal config that runs exactly as another does, such as a tile larger
        than the problem. Includes the default.
        """

    @abstractmethod
    def default(self) -> Config:
        """The legal config an untuned build gets. Raises `InputError` if none fits."""

    @abstractmethod
    def plan(self, config: Config) -> dict[str, Any]:
        """The config and all that a launch derives from it, as JSON values."""

    def cost(self, columns: Columns) -> Times:
        """The model's time in microseconds for legal configs. A row's time never depends on
        the other rows."""
        raise InputError(f"{self.workload.kernel} has no cost model on {self.device.name}")

    def contenders(self) -> Iterable[Columns]:
        """Legal configs among which are all that tie for the lowest cost. Override it to prune
        with sound bounds."""
        return [self.configs()]

    def overview(self, config: Config) -> Columns:
        """Legal configs that cover every tile shape, for a heat map. A large space overrides it
        with the few that are otherwise like `config` or the default."""
        return self.configs()

    def breakdown(self, config: Config) -> Breakdown | None:
        return None

    def simulate(self, config: Config) -> "Timeline":
        raise InputError(f"{self.workload.kernel} on {self.device.name} cannot be simulated")

    def execute(self, config: Config, inputs: Arrays) -> Arrays:
        """Run the plan tile by tile in NumPy."""
        raise InputError(f"{self.workload.kernel} on {self.device.name} has no NumPy execution")

    def adapt(self, config: Config) -> Iterable[Config]:
        """What a neighbour's config suggests for this shape. The results may be illegal."""
        return [config]

    def akg_attrs(self, config: Config) -> dict[str, Any]:
        """The attributes, `dim` among them, that make AKG use this config.

        Raises `InputError` with the reason if none can be written safely.
        """
        raise InputError(f"AKG has no {self.workload.kernel} kernel for {self.device.name}")

    def config_from_akg(self, attrs: Mapping[str, Any]) -> Config:
        """The config that AKG's attributes describe, legal or not. Raises `InputError` if they
        describe none."""
        raise InputError(f"AKG has no {self.workload.kernel} kernel for {self.device.name}")

    def runner(self, timeout_s: float) -> AbstractContextManager[Runner]:
        raise InputError(f"{self.device.name} is measured through a command. Give --measure")

    def measure_command(self) -> Sequence[str] | None:
        """The command that the kernel's declaration gives for measuring on this device."""
        return None

    def measure_folder(self) -> Path | None:
        """Where that command runs."""
        return None

    def source(self, config: Config) -> str:
        """Self-contained C."""
        raise InputError(f"there is no C source for {self.workload.kernel} on {self.device.name}")

    def function(self, config: Config) -> Callable[..., Any] | None:
        """The compiled kernel, if it can run on this machine."""
        return None

    def built_with(self) -> str:
        """The source and compiler that measurements depend on, in a few words with a digest.
        When it changes they go stale."""
        return ""

    def predicted_with(self) -> str:
        """The model and device description that predictions depend on."""
        return f"model {self.model_version}, device {self.device.fingerprint}"

    def predict(self, columns: Columns) -> Times:
        """Predicted microseconds, as users see them: `cost`, times a calibrated device's
        correction, which is the same for every config."""
        chip = self.device
        if isinstance(chip, AscendChip) and chip.corrections:
            return self.cost(columns) * chip.correction(*member(self.workload))
        return self.cost(columns)

    def predict_one(self, config: Config) -> float | None:
        """None where there is no cost model."""
        return None if self.model_version is None else float(self.predict(columns_of(config))[0])

    def configs(self) -> Columns:
        return self.legal(self.candidates())

    def legal(self, columns: Columns) -> Columns:
        return take(columns, self.is_legal(columns))

    def is_legal(self, columns: Columns) -> NDArray[np.bool_]:
        keep = np.ones(count(columns), dtype=bool)
        with np.errstate(all="ignore"):
            for limit in self.limits(columns):
                keep &= limit.holds()
        return keep

    def removed_by_limit(self) -> tuple[int, dict[str, int]]:
        """How many candidates there are, and how many each limit is the first to remove."""
        candidates = self.candidates()
        keep = np.ones(count(candidates), dtype=bool)
        removed: dict[str, int] = {}
        with np.errstate(all="ignore"):
            for limit in self.limits(candidates):
                broken = keep & np.logical_not(limit.holds())
                removed[limit.name] = removed.get(limit.name, 0) + int(broken.sum())
                keep &= ~broken
        return len(keep), removed

    def buffers(self, config: Config) -> Mapping[str, tuple[int, int]]:
        """Buffer -> bytes used, and its capacity."""
        return {
            limit.name: (int(limit.value), int(limit.bound))
            for limit in self.limits(config)
            if limit.unit == "bytes" and limit.rule == "<="
        }

    def refusal(self, config: Config) -> str | None:
        """Why a config is illegal, with the numbers; None if it is legal."""
        if config.keys() != set(self.parameters):
            return f"parameters: needs {', '.join(self.parameters)}; got {', '.join(config)}"
        for name, value in config.items():
            if fault := self.value_fault(name, value):
                return fault
        return next((limit.refusal() for limit in self.limits(config) if not limit.holds()), None)

    def parse_config(self, text: str) -> Config:
        """`m0=128,k0=256`. Parameters left out take the default's values. It may be illegal."""
        by_lower = {name.lower(): name for name in self.parameters}
        config = dict(self.default())
        for pair in filter(None, re.split(r"[,\s]+", re.sub(r"\s*=\s*", "=", text))):
            name, _, value = pair.partition("=")
            if name.lower() not in by_lower:
                raise unknown("parameter", name, self.parameters)
            with blamed_on(f"parameter {name}"):
                config[by_lower[name.lower()]] = self.parse_value(by_lower[name.lower()], value)
        return config

    def parse_value(self, name: str, text: str) -> object:
        return integer(text)

    def is_well_formed(self, config: Config) -> bool:
        """Whether a config has this space's parameters, with values of the right kind."""
        names_fit = config.keys() == set(self.parameters)
        return names_fit and not any(self.value_fault(*item) for item in config.items())

    def value_fault(self, name: str, value: object) -> str | None:
        """Guards the arithmetic in `limits` against values of the wrong type or scale."""
        if type(value) is int and abs(value) <= bounds.ELEMENTS:
            return None
        return f"{name}: {shown(value)} is not a whole number up to {bounds.ELEMENTS}"
