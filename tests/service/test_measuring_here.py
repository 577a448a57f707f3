"""A client measures, and the server stores."""

import tiletune
from tests import samples, toy
from tests.service.servers import Server
from tests.waiting import until
from tiletune import digests

OTHER_CPU = "amd-epyc-25-1-avx2-32k-512k-32m-64t"


def test_a_function_times_a_kernel_that_the_server_does_not_know(server, run):
    blur = tiletune.kernel("blur", {"n": "size"}, [{"tile": 8}, {"tile": 32}])
    work, tried = tiletune.workload(blur, n=4096), []

    def measure(config):
        tried.append(config["tile"])
        return 640 / config["tile"]

    for db in ("local.db", server.url, server.url):
        assert tiletune.tune(work, "rig", db, measure=measure).config == {"tile": 32}
    assert tried == tried[:8] * 2
    assert tiletune.lookup(work.replace(n=5000), "rig", server.url).match == "neighbour"
    assert run("diff", "local.db", server.url, "--device", "rig", "--json").rows == []
    assert not [job for job in server.get("jobs")["jobs"] if "blur" in job["label"]]


def test_a_command_runs_on_the_client_and_its_script_is_followed_there(server, run, tmp_path):
    toy.rewrite(tmp_path, toy.FASTER_WHEN_LARGER)
    work = ("matmul", "m=61", "k=64", "n=64", "--db", server.url)
    tune = ("tune", *work, "--trials", "4", "--measure", "sh bench.sh {m} {m0}")
    run(*tune)
    assert toy.trials(tmp_path) and "already measured" in run(*tune).stdout
    toy.rewrite(tmp_path, toy.FASTER_WHEN_SMALLER)
    assert "file bench.sh changed" in run("check", *work, status=1).stderr


def test_a_record_makes_the_server_read_only_the_files_of_its_own_commands(server, bench, run):
    secret = samples.write(server.folder / "secret.sh", "1234")
    run("tune", bench.kernel, "n=77", "--db", server.url)
    (record,) = server.get("records", kernel="toy", field="n=77")["records"]
    assert record["made_with"]["file measure.sh"] == digests.of_file(bench.folder / "measure.sh")
    record["made_with"] |= {f"file {secret}": "a guess", "file measure.sh": "older"}
    body = {"version": 2, "records": [record | {"size_fields": ["n"]}]}
    assert server.http.put("/v1/records", json=body).status_code == 200
    assert server.post("lookup", bench.work(77))["changed"] == ["file measure.sh"]


def test_a_lookup_may_name_another_cpu_and_a_job_may_not(server, bench):
    assert server.post("lookup", bench.work(8) | {"device": OTHER_CPU})["device"] == OTHER_CPU
    server.post("jobs", {"workloads": [bench.work(8)], "device": OTHER_CPU}, 422)


def test_a_client_of_format_1_is_told_to_upgrade(server):
    assert (
        "Upgrade tiletune on the client" in server.post("excerpts", {"questions": []}, 426)["error"]
    )


def test_only_what_was_looked_up_counts_as_a_miss(run, tmp_path):
    """Not the same workload on an identical chip, nor one that a client is measuring."""
    run("tune", *samples.MATMUL, "--device", "ascend910b2c", "--db", "served.db")
    with Server(tmp_path, "--tune-misses") as server:
        measured = tiletune.workload("matmul", m=9, k=9, n=9)
        tiletune.tune(measured, db=server.url, measure=lambda config: 1.0, trials=1)
        tiletune.lookup(measured.replace(m=900), db=server.url)
        until(lambda: server.get("records", kernel="matmul", field="m=900")["records"])
        until(lambda: not server.get("misses")["misses"])
        jobs = [(job["device"], job["label"]) for job in server.get("jobs")["jobs"]]
    assert jobs == [("ascend910b2", "matmul m=900 k=9 n=9")]


def test_the_servers_command_times_a_users_kernel_on_this_host(run, tmp_path):
    toy.rewrite(tmp_path, toy.FASTER_WHEN_LARGER)
    samples.write(tmp_path / "toy.toml", samples.OWN_KERNEL)
    with Server(tmp_path, "--kernel", "toy.toml", "--measure", "sh bench.sh {n} {tile}") as server:
        (row,) = run("tune", "toy.toml", "n=4", "--db", server.url, "--json").rows
        answer = server.post("lookup", {"kernel": "toy", "workload": {"n": 4}})
    assert (answer["device"], answer["config"]) == (row["device"], {"tile": 4})
