"""The prefill kernel as steps for the event-level simulation."""

from tiletune.devices.ascend.chip import AscendChip
from tiletune.devices.ascend.simulation import Simulation, Timeline
from tiletune.devices.ascend.vector import cold_part
from tiletune.kernels.attention.pipeline import Rows, launch_us
from tiletune.kernels.attention.simulation import STEPS_PER_CHUNK, STEPS_PER_LOAD, Core, Part
from tiletune.kernels.configs import Config
from tiletune.kernels.flash_attention.ascend.tasks import Prefill


def simulate(chip: AscendChip, prefill: Prefill, config: Config) -> Timeline:
    mean_chunks = prefill.scores // prefill.tokens // config["keyBlock"] + 2
    steps = prefill.task_count(config) * mean_chunks * (STEPS_PER_LOAD + STEPS_PER_CHUNK)
    simulation = Simulation(chip, steps)
    cold = cold_part(chip, prefill.compulsory_bytes, chip.mixed.warm_share)
    for index in range(chip.cube_cores):
        core = Core(simulation, chip, prefill.cache, index, cold * prefill.context)
        for sequence, tokens, heads in prefill.tasks_of(index, chip.cube_cores, config):
            rows = len(tokens) * len(heads)
            part = Part((sequence, heads.start // prefill.group), Rows(rows, 1, rows))
            core.run_task([part], prefill.chunks(tokens, config["keyBlock"]))
    return simulation.run(launch_us(chip))
