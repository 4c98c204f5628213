import numpy as np
import pytest

from scatterlab.graphs import variations


@pytest.mark.parametrize("seed", range(20))
def test_made_up_values_stay_within_what_the_example_suggests(seed):
    chance = np.random.default_rng(seed)
    feeds = {
        "chances": chance.uniform(0.2, 0.9, (3, 4)).astype("float32"),
        "bias": np.where(chance.random((3, 4)) < 0.3, -np.inf, chance.normal(size=(3, 4))),
        "positions": chance.integers(0, 3, 5),
        "attention_mask": np.ones((3, 4), int),
        "scalar": np.array(0),
    }
    made_up = [*variations.other_values(feeds), *variations.other_ranges(feeds)]
    assert any(not np.array_equal(each["attention_mask"], feeds["attention_mask"]) for each in made_up)
    for each in made_up:
        assert {name: (a.dtype, a.shape) for name, a in each.items()} == {
            n: (a.dtype, a.shape) for n, a in feeds.items()
        }
        assert feeds["chances"].min() <= each["chances"].min() and each["chances"].max() <= feeds["chances"].max()
        np.testing.assert_array_equal(np.isinf(each["bias"]), np.isinf(feeds["bias"]))
        assert each["positions"].min() >= 0 and each["scalar"] >= 0
        assert each["attention_mask"][:, 0].all() and each["attention_mask"].max() == 1
