"""What a measurement depends on, through the commands and the public API."""

import functools
import shutil
import sys

import pytest

import tiletune
from tests import toy
from tests.samples import write
from tests.toy import TOY

WORK = tiletune.workload("matmul", m=64, k=64, n=64)
SCRIPTS = {
    "./run.sh {tile}": ("run.sh", "#!/bin/sh\necho $((TIME))"),
    "env A=1 timeout 9 sh tools/run {tile}": ("tools/run", "echo $((TIME))"),
    "sh -c 'cd tools && sh run.sh {tile}'": ("tools/run.sh", "echo $((TIME))"),
    "sh -c '. ./flags.env; echo $((FACTOR))' - {tile}": ("flags.env", "FACTOR=$((TIME))"),
    f"{sys.executable} -SBm timing {{tile}}": ("timing.py", "import sys\nprint(TIME)"),
}


@pytest.mark.parametrize("command", SCRIPTS, ids=range(len(SCRIPTS)))
def test_a_rewritten_script_is_measured_again(run, tmp_path, command):
    name, script = SCRIPTS[command]
    tile = "int(sys.argv[1])" if name.endswith(".py") else "$1"
    toy.declare(tmp_path, command=command, tiles=(2, 6))
    for formula, best in ((f"60 / {tile}", 6), (f"60 * {tile}", 2)):
        write(tmp_path / name, script.replace("TIME", formula)).chmod(0o755)
        run("check", *TOY, status=1)
        run("tune", *TOY)
        assert toy.tile(run) == best


def test_a_log_or_a_binary_that_the_command_writes_outdates_nothing(run, tmp_path):
    script = 'echo $$ >> "$3"; cp /bin/true "$4"; echo $$ >> "$4"; echo 5'
    toy.declare(tmp_path, script, command="sh bench.sh {n} {tile} log.txt ./kernel.bin")
    run("tune", "toy.toml", "n=96,192")
    assert "0 tuned, 2 kept" in run("tune", "toy.toml", "n=96,192").stdout
    run("check", "toy.toml", "n=96,192")


def test_a_built_in_kernel_on_ascend_goes_stale_too(run, tmp_path):
    toy.rewrite(tmp_path, toy.FASTER_WHEN_LARGER)
    tiletune.tune(WORK, measure="sh bench.sh {m} {m0}", trials=3)
    toy.rewrite(tmp_path, toy.FASTER_WHEN_SMALLER)
    assert tiletune.lookup(WORK).changed == ["file bench.sh"]
    answer = tiletune.tune(WORK, measure="sh bench.sh {m} {m0}", trials=3)
    assert (answer.stale, answer.time_us) == (False, 10 * answer.config["m0"])


@pytest.mark.parametrize("variable", ["CC", "CXXFLAGS", "TOY_ARCH"])
def test_a_changed_variable_is_measured_again_and_not_stored(run, tmp_path, variable):
    toy.declare(tmp_path, top='variables = ["TOY_ARCH"]')
    run("tune", *TOY, env={variable: "first"})
    assert "already" in run("tune", *TOY, env={variable: "first", "OTHER": "1"}).stdout
    assert "1 tuned" in run("tune", *TOY, env={variable: "s3cret"}).stdout
    assert len(toy.trials(tmp_path)) == 2 * 12
    assert "s3cret" not in run("export").stdout
    run("check", *TOY)


def test_a_machine_that_only_builds_sees_no_false_alarm(run, tmp_path):
    toy.declare(tmp_path, top='sources = ["*.c"]')
    write(tmp_path / "toy.c", "int toy;\n")
    run("tune", *TOY)
    (tmp_path / "builder").mkdir()
    elsewhere = shutil.copy("toy.toml", "builder")
    assert not run("build", elsewhere, "n=96", "--exact").stderr
    (tmp_path / "builder/toy.c").write_bytes(b"int toy;\r\n")
    run("check", elsewhere, "n=96")
    write(tmp_path / "builder/toy.c", "int changed;")
    assert "sources changed" in run("check", elsewhere, "n=96", status=1).stderr


def power(config, exponent):
    return config["m0"] ** exponent


class Rig:
    def __init__(self, exponent):
        self.exponent = exponent

    def time(self, config):
        return config["m0"] ** self.exponent


def counting(exponent):
    """The state that the trials change lies beside a setting."""
    state = {"calls": 0, "exponent": exponent}

    def measure(config):
        state["calls"] += 1
        return config["m0"] ** state["exponent"]

    return measure


def calling(exponent):
    def inner(config):
        return config["m0"] ** exponent

    return lambda config: inner(config)


@pytest.mark.parametrize(
    "function",
    [
        lambda exponent: eval(f"lambda config: config['m0'] ** {exponent}", {}),
        lambda exponent: eval("lambda config: config['m0'] ** E", {"E": exponent}),
        lambda exponent: lambda config: config["m0"] ** exponent,
        lambda exponent: lambda config, exponent=exponent: config["m0"] ** exponent,
        lambda exponent: functools.partial(power, exponent=exponent),
        lambda exponent: Rig(exponent).time,
        lambda exponent: (lambda rig: lambda config: config["m0"] ** rig.exponent)(Rig(exponent)),
        calling,
        counting,
    ],
)
def test_another_function_is_measured_again_and_the_same_is_not(run, function):
    first, again, other = (
        tiletune.tune(WORK, measure=function(exponent), trials=4) for exponent in (1, 1, -1)
    )
    assert first.provenance == again.provenance
    assert other.time_us == 1 / other.config["m0"]


@pytest.mark.parametrize("command", ["./bench.sh {n} {tile}", "sh bench.sh {n} {tile}"])
def test_a_script_with_windows_line_endings_is_named(run, tmp_path, command):
    toy.declare(tmp_path, command=command)
    (tmp_path / "bench.sh").write_bytes(b"#!/bin/sh\r\nif true; then\r\necho 5\r\nfi\r\n")
    (tmp_path / "bench.sh").chmod(0o755)
    assert "bench.sh has Windows line endings" in run("tune", *TOY, status=1).stderr


def test_a_users_kernel_is_filed_under_this_host_or_its_only_device(run, tmp_path):
    file = toy.declare(tmp_path)
    (here,) = run("tune", *TOY, "--json").rows
    assert run("build", *TOY, "--exact", "--device", "cpu").rows["device"] == here["device"]
    write(file, file.read_text().replace("default =", "a100 ="))
    assert run("tune", *TOY, "--json").rows[0]["device"] == "a100"


@pytest.mark.parametrize(
    "script",
    ["echo {label} > seen", 'echo "{label}" > seen', "echo '{label}' > seen", "eval echo {label}"],
)
def test_a_value_reaches_a_shell_as_text_or_is_refused(run, tmp_path, script):
    label = "a>b;'c' \"$(touch d)\" `touch e`"
    toy_kernel = tiletune.kernel("toy", {"label": "string"}, [{"tile": 1}])
    work, quoted = tiletune.workload(toy_kernel, label=label), script.replace("'", "'\\''")
    try:
        tiletune.tune(work, measure=f"sh -c '{quoted}; echo 5'")
        assert (tmp_path / "seen").read_text() == f"{label}\n"
    except tiletune.InputError as error:
        assert "eval" in script and "would be run as code" in str(error)
    assert {path.name for path in tmp_path.iterdir()} <= {"seen", "tiletune.db"}
