from tiletune.devices.base import NamedDevice
from tiletune.kernels.own.declaration import load_kernel
from tiletune.kernels.space import Space

DEVICE = NamedDevice("a100")


def declared(folder, text, name="k"):
    path = folder / "kernel.toml"
    path.write_text(f'name = "{name}"\n{text}')
    return load_kernel(path)


def space_of(folder, text, device=DEVICE, **fields):
    kernel = declared(folder, text)
    return Space.of(kernel.workload(fields), device)
