"""The lookup rules: a record or a seeded entry, else a neighbour's config, else the default."""

import dataclasses

from tiletune.errors import shown
from tiletune.formats.akg.key import Key
from tiletune.kernels.configs import Config, columns_of
from tiletune.kernels.space import Space
from tiletune.repository.answer import Answer
from tiletune.repository.interface import Reader
from tiletune.repository.precedence import is_stale
from tiletune.repository.records import Record, Subject


def lookup(store: Reader, space: Space, key: Key | None, neighbours: bool = True) -> Answer:
    """Never searches. Every config is checked against the limits before it is returned."""
    notes: list[str] = []
    answer = _exact(store, space, key, notes)
    if answer is None and neighbours:
        from tiletune.repository.neighbours import from_neighbours

        answer = from_neighbours(store, space)
    answer = answer or default_answer(space)
    return dataclasses.replace(answer, notes=tuple(notes)) if notes else answer


def default_answer(space: Space) -> Answer:
    config = space.default()
    time_us = space.model.predict_one(config) if space.model else None
    return Answer(
        space, config, "default", None if time_us is None else "predicted", time_us, time_us
    )


def record_answer(record: Record, space: Space) -> Answer:
    return Answer(
        space,
        record.config,
        "exact",
        record.evidence,
        record.time_us,
        record.default_time_us,
        record.spread,
        record.pinned,
        is_stale(record, space),
    )


def predicted_pair(space: Space, config: Config) -> tuple[float | None, float | None]:
    """The predicted times of a config and of the default."""
    if space.model is None:
        return None, None
    time_us, default_us = space.model.predict(columns_of(config, space.default())).tolist()
    return time_us, default_us


def _exact(store: Reader, space: Space, key: Key | None, notes: list[str]) -> Answer | None:
    subject = Subject(space.device.name, space.workload.kernel, space.workload.key)
    record, seeded = store.find(subject, key)
    if record is not None and (refusal := space.refusal(record.config)):
        notes.append(f"the stored config is illegal here and was passed over: {refusal}")
        record = None
    outranks_imports = record is not None and (record.pinned or record.evidence != "predicted")
    if seeded and key is not None and not outranks_imports:
        config = _seeded_config(store, space, key, record, notes)
        if config is not None:
            return Answer(space, config, "exact", "imported", *predicted_pair(space, config))
    return None if record is None else record_answer(record, space)


def _seeded_config(
    store: Reader, space: Space, key: Key, record: Record | None, notes: list[str]
) -> Config | None:
    from tiletune.repository.imported import interpret

    contents = store.akg_contents(space.device.name, key)
    imported = interpret(space, key, contents.seeded)
    if imported is None:
        return None
    if record is not None and (record.subject, key, imported.dim) in contents.akg_keys:
        return None
    if imported.illegal:
        notes.append(f"the seeded dim {shown(imported.dim)} is illegal here: {imported.fault}")
    elif imported.fault:
        notes.append(f"the seeded dim {shown(imported.dim)} was not used: {imported.fault}")
    return imported.config
