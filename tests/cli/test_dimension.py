import json
import random
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import save_model

import fisherscope as fs
from fisherscope.cli.main import main
from tests.fisher.oracle import dimension, mlp, normal, oracle, seeded
from tests.io.networks.saved import IDS, TEXTS, bert, saved

SCRIPT = """
from torch import nn
print("building")
def make():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3)).double()
"""
NET, X = mlp(3, 4, 3, seed=5), normal(20, 3)
FACTORY = "net.py:make x.npy --weights w.safetensors --family categorical"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(SCRIPT)
    Path("texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    save_model(NET, "w.safetensors")
    np.save("x.npy", X.numpy())
    np.savez("xy.npz", X=X.numpy(), y=np.arange(20))

    def command(line):
        capsys.readouterr()
        return (main(["dimension", *line.split()]), *capsys.readouterr())

    return command


def measured(run, line):
    status, out, err = run(f"{line} --json")
    assert status == 0, err
    return json.loads(out)


def text_oracle(model, keep=slice(None)):
    def call(model, ids):
        return model(input_ids=ids, token_type_ids=0 * ids).logits[:, keep]

    return sum(oracle(model, torch.tensor([ids]), "categorical", call=call) for ids in IDS)


def test_a_factory_gives_the_oracles_value_and_the_files_asked_for(run):
    status, out, err = run(f"{FACTORY} --n 100,1e4 -n 1e6 --output s.spectrum --plot p.png --json")
    expected = [dimension(oracle(NET, X, "categorical"), n) for n in (100, 1e4, 1e6)]
    assert (status, err) == (0, "building\nWrote s.spectrum\nWrote p.png\n")
    assert json.loads(out)["value"] == pytest.approx(expected, rel=1e-9)
    assert fs.load("s.spectrum").effective_dimension(1e4).value == pytest.approx(expected[1])
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--params 0.weight --params 2 --device cpu", {"params": ["0.weight", "2"]}),
        ("--scale abbas --gamma 0.5", {"scale": "abbas", "gamma": 0.5}),
        ("--max-rank 4", {"max_rank": 4}),
        ("--max-rank 4 --tolerance 0.05 --seed 3", {"max_rank": 4, "tolerance": 0.05, "seed": 3}),
    ],
)
def test_flags_mean_what_the_librarys_options_do(run, flags, options):
    expected = fs.effective_dimension(NET, X, n=1e4, family="categorical", **options)
    assert measured(run, f"{FACTORY} --n 1e4 {flags}") == expected.to_dict()


def test_layers_are_listed_at_each_n(run):
    rows = measured(run, f"{FACTORY} --n 100,1e4 --layers")["layers"]
    fisher = oracle(NET, X, "categorical")
    blocks = {"0": fisher[:16, :16], "2": fisher[16:, 16:]}
    assert [(row["n"], row["name"], row["value"]) for row in rows] == [
        (n, name, pytest.approx(dimension(blocks[name], n))) for n in (100, 1e4) for name in blocks
    ]
    assert "do not add up" in run(f"{FACTORY} --layers --plot p.svg")[1]
    assert "do not add up" in Path("p.svg").read_text(encoding="utf-8")


def test_a_factory_with_no_weights_says_so_and_follows_the_seed_alone(run):
    line, state = (
        "net.py:make --inputs xy.npz --variable X --family gaussian",
        torch.get_rng_state(),
    )
    first, again, other = (measured(run, f"{line} --seed {seed}") for seed in (0, 0, 1))
    assert first["value"] == again["value"] != other["value"]
    assert "With no --weights" in first["warnings"][0]
    assert torch.equal(state, torch.get_rng_state())


def test_a_folder_with_texts_or_token_ids_gives_the_unpadded_oracles_value(run):
    model = bert(num_labels=3).double()
    saved(model, "model")
    expected = pytest.approx(dimension(text_oracle(model), 1e4), rel=1e-7)
    ids = np.array([row + [0] * (6 - len(row)) for row in IDS])
    np.savez("ids.npz", input_ids=ids, attention_mask=ids > 0, labels=np.zeros(3))
    assert measured(run, "model texts.txt --n 1e4")["value"] == expected
    assert measured(run, "model ids.npz --n 1e4")["value"] == expected
    cut = measured(run, "model texts.txt --n 1e4 --max-length 4")
    assert "Cut 1 of 3 texts to 4 tokens." in cut["warnings"]


def test_an_adapter_on_a_language_model_counts_its_own_parameters_and_the_tokens(run):
    config = hf.GPT2Config(vocab_size=9, n_embd=4, n_layer=1, n_head=2, initializer_range=0.5)
    saved(seeded(lambda: hf.GPT2LMHeadModel(config)), "base")
    base = hf.GPT2LMHeadModel.from_pretrained("base")
    lora = peft.LoraConfig(r=2, task_type="CAUSAL_LM", init_lora_weights=False, fan_in_fan_out=True)
    model = seeded(lambda: peft.get_peft_model(base, lora))
    model.save_pretrained("adapter")
    result = measured(run, "adapter texts.txt")
    assert (result["n"], result["d"], result["kind"]) == (10, 32, "exact")
    assert result["value"] == pytest.approx(dimension(text_oracle(model, slice(-1)), 10), rel=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("net.py x.npy", "net.py:factory"),
        ("gone.py:make x.npy", "no such file"),
        ("./gone x.npy", "no folder"),
        ("model.pt x.npy", "pickle"),
        ("w.safetensors x.npy", "does not say what the model is"),
        (". x.npy", "no config.json"),
        (". x.npy --weights w.safetensors", "--weights is for"),
        ("net.py:make x.pkl", "pickle"),
        ("net.py:make texts.txt", "--tokenizer"),
        ("net.py:make xy.npz --family gaussian", "Choose with --variable"),
        ("net.py:make x.npy", "family"),
        (f"{FACTORY} --n 10,000", "none inside"),
        (f"{FACTORY} --n 3", "too small"),
        (f"{FACTORY} --output x.npy", "overwrite an input"),
        (f"{FACTORY} --output p.png --plot p.png", "same file"),
        (f"{FACTORY} --device tpu", "not usable"),
    ],
)
def test_a_mistake_gets_one_message_and_no_output(run, line, message):
    status, out, err = run(line)
    assert (status, out) == (1, "")
    assert message in err.removeprefix("building\n").removeprefix("fisherscope: ")
    assert err.removeprefix("building\n").count("\n") == 1


def test_odd_flags_give_a_result_or_a_message(run):
    flags = "n params scale gamma max-rank tolerance seconds device seed variable max-length"
    flags += " base output"
    values = ["0", "-1", "1", "nan", "inf", "1e400", "x", ".", ",", "2" * 30]
    choices = random.Random(0)
    statuses = set()
    for _ in range(80):
        flag, value = choices.choice(flags.split()), choices.choice(values)
        status, out, err = run(f"{FACTORY} --{flag}={value} --json")
        assert "fisherscope: " in err if status else json.loads(out)["value"] > 0
        statuses.add(status)
    assert statuses == {0, 1, 2}
