import json

import pytest
from matplotlib.image import imread

from fisherscope.cli.main import main
from tests.selection import tables


def test_the_demo_compares_three_models_on_the_digits_and_draws_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--json"]) == 0
    fields = json.loads(capsys.readouterr().out)
    tables.assert_sound(fields)
    assert (fields["rows_used"], fields["rows_dropped"], len(fields["classes"])) == (1797, 0, 10)
    # Three of the 64 pixels are always blank, and ten classes have nine contrasts.
    sizes = [9, 62 * 9, 62 * 16 + 17 * 9, 62 * 32 + 33 * 16 + 17 * 9]
    assert [model["parameters"] for model in fields["models"]] == sizes
    for model in fields["models"][1:]:
        assert model["accuracy"] > 0.96
        assert model["effective_dimension"]["kind"] == "exact"
        assert 100 < model["effective_dimension"]["value"] < model["parameters"]
    assert [model["reliability"] for model in fields["models"]] == ["reliable"] * 2 + ["rough"] * 2
    # From four chains of 7,000 gradients each.
    assert fields["models"][1]["delta_error"]["value"] == pytest.approx(0.0448, rel=0.05)
    assert imread(tmp_path / "fisherscope-demo.png").std() > 0.05
