class MemoryLog:
    """A trial log that stores nothing on disk."""

    def __init__(self):
        self._trials = []

    def trials(self):
        return list(self._trials)

    def add(self, trial):
        self._trials.append(trial)

    def earlier_runs(self):
        return []
