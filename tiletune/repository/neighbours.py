"""Answering an untuned shape from the records of nearby ones."""

import json
from collections.abc import Sequence

import numpy as np

from tiletune.kernels.base import canonical_json
from tiletune.kernels.configs import Config, columns_of
from tiletune.kernels.limits import form_fault
from tiletune.kernels.space import Space, model_of
from tiletune.repository import transfer
from tiletune.repository.answer import Answer
from tiletune.repository.interface import Reader
from tiletune.repository.records import Record, Subject
from tiletune.repository.store import Nearby


def from_neighbours(store: Reader, space: Space) -> Answer | None:
    """None if no record is near enough, or the default is better than what they suggest."""
    work = space.workload
    sizes, nearby = store.nearby(
        Subject.of(work, space.device.name),
        work.size_fields,
        transfer.NEAREST,
        transfer.MAX_DISTANCE,
    )
    nearby = [near for near in nearby if near.record.subject.workload != work.key]
    if not nearby:
        return None
    if space.model is None:
        return _ranked_by_trials(space, sizes, nearby)
    return _ranked_by_model(space, [near.record for near in nearby])


def _ranked_by_model(space: Space, records: Sequence[Record]) -> Answer | None:
    offers: dict[tuple[object, ...], tuple[Config, Record]] = {}
    for record in records:
        if not form_fault(record.config, space.parameters, space.values):
            for config in space.adapt(record.config):
                offers.setdefault(tuple(config[n] for n in space.parameters), (config, record))
    legal = [offer for offer in offers.values() if space.refusal(offer[0]) is None]
    if not legal:
        return None
    # The default comes last, so that a neighbour which is as good keeps the credit.
    times = model_of(space).predict(columns_of(*(config for config, _ in legal), space.default()))
    best = int(np.argmin(times))
    if best == len(legal):
        return None
    config, record = legal[best]
    return _answer(space, config, record, float(times[best]), float(times[-1]))


def _ranked_by_trials(
    space: Space, sizes: Sequence[int], nearby: Sequence[Nearby]
) -> Answer | None:
    winners = [canonical_json(dict(near.record.config)) for near in nearby]
    times = [
        json.loads(near.trial_times) if near.trial_times else {winner: near.record.time_us or 1.0}
        for near, winner in zip(nearby, winners, strict=True)
    ]
    for text in transfer.rank(sizes, zip((near.sizes for near in nearby), times, strict=True)):
        config = json.loads(text)
        if space.refusal(config) is None:
            tried = next(index for index, run in enumerate(times) if text in run)
            source = nearby[winners.index(text) if text in winners else tried]
            ordered = {name: config[name] for name in space.parameters}
            return _answer(space, ordered, source.record, None, None)
    return None


def _answer(
    space: Space, config: Config, source: Record, time_us: float | None, default_us: float | None
) -> Answer:
    fields = json.loads(source.subject.workload)
    return Answer(space, config, "neighbour", "predicted", time_us, default_us, neighbour=fields)
