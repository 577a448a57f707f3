from tiletune.kernels.configs import take
from tiletune.kernels.limits import holding


def legal_rows(space, columns):
    return take(columns, holding(space.limits, columns))
