from tiletune.repository.rules.transfer import rank


def test_one_record_ranks_by_its_times_and_drops_its_failures():
    assert rank([64], [([128], {"a": 3.0, "b": 1.0, "c": None, "d": 2.0})]) == ["b", "d", "a"]


def test_the_nearer_record_decides_whatever_the_scale_of_its_times():
    nearby = [([64], {"a": 1.0, "b": 2.0}), ([4096], {"a": 2000.0, "b": 1000.0})]
    assert rank([128], nearby) == ["a", "b"]
    assert rank([2048], nearby) == ["b", "a"]


def test_a_config_that_is_good_everywhere_beats_the_nearest_winner():
    nearby = [
        ([512, 512], {"lucky": 99.0, "steady": 100.0}),
        ([1024, 512], {"lucky": 400.0, "steady": 200.0}),
    ]
    assert rank([640, 512], nearby)[0] == "steady"


def test_alignment_counts_as_well_as_size():
    nearby = [([1024], {"wide": 1.0, "masked": 2.0}), ([777], {"wide": 2.0, "masked": 1.0})]
    assert rank([1023], nearby)[0] == "masked"
    assert rank([784], nearby)[0] == "wide"


def test_a_failure_nearby_counts_against_a_config():
    nearby = [([256], {"a": 1.0, "b": 1.1}), ([1024], {"a": None, "b": 4.0})]
    assert rank([512], nearby) == ["b", "a"]


def test_runs_may_cover_different_configs():
    nearby = [([256], {"a": 1.0, "slow": 9.0}), ([1024], {"b": 4.0, "slow": 36.0})]
    assert rank([320], nearby) == ["a", "b", "slow"]
    assert rank([960], nearby) == ["b", "a", "slow"]


def test_records_with_only_a_winner_rank_by_distance():
    assert rank([256], [([2048], {"far": 1.0}), ([512], {"near": 5.0})]) == ["near", "far"]


def test_nothing_to_go_by():
    assert rank([8], []) == []
    assert rank([8], [([16], {}), ([4], {"a": None})]) == []
