import re

import pytest
from torch import nn

import fisherscope as fs
from fisherscope.models.parameters import select_parameters


@pytest.fixture
def net():
    net = nn.Sequential(*(nn.Linear(2, 2) for _ in range(11)))
    net[5].weight = net[2].weight
    net[3].requires_grad_(False)
    return net


def test_selects_by_name_pattern_or_module(net):
    assert select_parameters(net, "0") == ["0.weight", "0.bias"]
    assert select_parameters(net, "0.bias") == ["0.bias"]
    assert select_parameters(net, "1*.bias") == ["1.bias", "10.bias"]
    assert select_parameters(net, "0.wei") == ["0.weight", "10.weight"]
    assert select_parameters(net, re.compile(r"^[34]\.b")) == ["4.bias"]
    assert select_parameters(net, [net[4].bias, net[1]]) == ["1.weight", "1.bias", "4.bias"]


def test_a_tied_weight_counts_once_and_answers_to_both_names(net):
    assert select_parameters(net, "5") == ["2.weight", "5.bias"]
    assert len(select_parameters(net)) == 22 - 2 - 1


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("head", "matches no"),
        (["0", "head"], "'head'"),
        ("3", "frozen"),
        (3, "not usable"),
        (nn.Linear(1, 1), "This Linear"),
    ],
)
def test_a_choice_of_nothing_is_refused(net, params, message):
    with pytest.raises(fs.FisherscopeError, match=message):
        select_parameters(net, params)
