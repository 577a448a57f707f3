"""A kernel of our own, whose measure command makes its times up."""

from tests.samples import write

TOY = ("toy.toml", "n=96")
FASTER_WHEN_LARGER = "echo $((9600 / $2))"
FASTER_WHEN_SMALLER = "echo $((10 * $2))"


def declare(folder, script=FASTER_WHEN_LARGER, tiles=(2, 6, 24), top="", end="", command=None):
    """Its script is given n and the tile."""
    rewrite(folder, script)
    return write(
        folder / "toy.toml",
        f'name = "toy"\n{top}\n[fields]\nn = "size"\n[parameters]\ntile = {list(tiles)}\n'
        f'[measure]\ndefault = "{command or "sh bench.sh {n} {tile}"}"\n{end}',
    )


def rewrite(folder, script):
    write(folder / "bench.sh", f'echo "$1 $2" >> trials\n{script}\n')


def trials(folder, n=None):
    """The tile of each trial so far."""
    log = folder / "trials"
    lines = map(str.split, log.read_text().splitlines() if log.exists() else ())
    return [int(tile) for size, tile in lines if n in (None, int(size))]


def tile(run, *arguments, **options):
    """That a lookup gives."""
    (row,) = run("query", *(arguments or TOY), "--json", **options).rows
    return row["config"]["tile"]
