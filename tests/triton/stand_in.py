"""A driver without a device: Triton really compiles and loads, and a launch is only noted."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget


class Driver:
    def __init__(self, target=("cuda", 90, 32), shared_bytes=232448):
        self.target = GPUTarget(*target)
        self.launches = []
        """The constants of each, with its warps, stages and grid."""
        self.timed = []
        self.time_ms = lambda launch: 1.0
        properties = {"max_shared_mem": shared_bytes, "num_aicore": 24}
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: properties,
            load_binary=lambda name, binary, shared, device: (object(), object(), 32, 0, 1024),
            unload_module=lambda module: None,
        )

    def install(self):
        triton.runtime.driver.set_active(self)
        return self

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_active_torch_device(self):
        return torch.device("cpu")

    def get_benchmarker(self):
        return self.do_bench

    def do_bench(self, call, quantiles):
        call()
        self.timed.append(self.launches[-1])
        return [self.time_ms(self.launches[-1])] * len(quantiles)

    def launcher_cls(self, source, metadata):
        names = source.fn.arg_names
        fixed = {names[path[0]]: value for path, value in source.constants.items()}
        fixed |= {"num_warps": metadata.num_warps, "num_stages": metadata.num_stages}

        def launch(x, y, z, *rest):
            self.launches.append({**fixed, "grid": (x, y, z), "arguments": rest[-len(names) :]})

        return launch
