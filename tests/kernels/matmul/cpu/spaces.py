from tests.devices.cpu.sanitizer import cpu
from tiletune.kernels import built_in
from tiletune.kernels.space import Space


def matmul(m, k, n, device=None, **fields):
    kernel = built_in("matmul")
    workload = kernel.workload({"m": m, "k": k, "n": n, "dtype": "float32"} | fields)
    return Space.of(workload, device or cpu())


def config(m0, k0, n0, mr, nr, **changes):
    usual = {"packA": 0, "packB": 1, "prefetch": 1, "swizzlCount": 1, "swizzlDirect": 0}
    return {"m0": m0, "k0": k0, "n0": n0, "mr": mr, "nr": nr} | usual | changes
