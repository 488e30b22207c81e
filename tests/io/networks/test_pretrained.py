import json
import pickle

import huggingface_hub
import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import fisherscope as fs
from fisherscope.io.networks.hub import Repository
from fisherscope.io.networks.pretrained import load_pretrained
from fisherscope.io.networks.tokens import tokenized
from tests.fisher.oracle import seeded
from tests.io.networks.saved import IDS, TEXTS, bert, saved


@pytest.fixture(autouse=True)
def _nothing_is_unpickled(monkeypatch):
    def forbidden(*_, **__):
        pytest.fail("A file was unpickled.")

    monkeypatch.setattr(torch, "load", forbidden)
    monkeypatch.setattr(pickle, "load", forbidden)


def load(folder, base=None):
    notes = []
    return load_pretrained(str(folder), base, notes)[0], notes


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_same_model(found, expected):
    ids = torch.tensor(IDS[:1])
    torch.testing.assert_close(found.eval()(ids).logits, expected.eval()(ids).logits)
    sizes = [sum(p.numel() for p in m.parameters() if p.requires_grad) for m in (found, expected)]
    assert sizes[0] == sizes[1]


def adapter(tmp_path, config=None, kind=hf.BertForSequenceClassification, **changes):
    """A trained adapter whose base checkpoint has no head, as is usual."""
    saved(bert(hf.BertForPreTraining), tmp_path / "base")
    config = config or peft.LoraConfig(r=2, task_type="SEQ_CLS")

    def build():
        model = peft.get_peft_model(kind.from_pretrained(tmp_path / "base", **changes), config)
        for parameter in filter(lambda p: p.requires_grad, model.parameters()):
            parameter.detach().normal_()
        return model

    model = seeded(build)
    model.save_pretrained(tmp_path / "adapter")
    return model


@pytest.mark.parametrize("kind", [hf.BertForSequenceClassification, hf.BertForMaskedLM])
@pytest.mark.parametrize("shard", ["1GB", 400])
def test_a_model_is_loaded_with_its_own_head_whole_or_sharded(tmp_path, kind, shard):
    model, verbosity = bert(kind), hf.logging.get_verbosity()
    found, notes = load(saved(model, tmp_path, max_shard_size=shard))
    assert (type(found), notes, hf.logging.get_verbosity()) == (kind, [], verbosity)
    assert_same_model(found, model)


@pytest.mark.parametrize("route", ["alone", "named by the config", "named by the index"])
def test_pickled_weights_are_refused_however_they_are_named(tmp_path, route):
    saved(bert(), tmp_path)
    (tmp_path / "model.safetensors").unlink()
    name = "pytorch_model.bin" if route == "alone" else "adapter_model.bin"
    torch.save(bert().state_dict(), tmp_path / name)
    if route == "named by the config":
        edit(tmp_path / "config.json", transformers_weights=name)
    if route == "named by the index":
        index = {"metadata": {}, "weight_map": dict.fromkeys(bert().state_dict(), name)}
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(fs.FisherscopeError, match="only pickled weights"):
        load(tmp_path)


def test_a_repositorys_own_code_is_never_run(tmp_path):
    saved(bert(), tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Net"}
    edit(tmp_path / "config.json", auto_map=code)
    assert "was not run" in load(tmp_path)[1][0]
    edit(tmp_path / "config.json", model_type="own", architectures=["Net"])
    with pytest.raises(fs.FisherscopeError, match="remote code is never run"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 2}, r"no usable values for bert\.encoder\.layer\.1.*random"),
        ({"id2label": dict(enumerate("abc"))}, "no usable values for classifier.weight"),
        ({"architectures": None}, "names no architecture"),
        ({"architectures": ["pipeline"]}, "not part of the installed transformers"),
        ({"architectures": 3}, "Cannot load"),
        ({"hidden_size": "wide"}, "Cannot load"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised"),
    ],
)
def test_a_configuration_that_does_not_fit_its_weights_is_refused(tmp_path, changes, message):
    saved(bert(), tmp_path)
    edit(tmp_path / "config.json", **changes)
    with pytest.raises(fs.FisherscopeError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_file_that_is_cut_off_or_missing_is_refused(tmp_path, name):
    saved(bert(), tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(fs.FisherscopeError, match=tmp_path.name):
        load(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(fs.FisherscopeError, match=f"has no {name}"):
        load(tmp_path)


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(r=2, task_type="SEQ_CLS"),
        peft.LoraConfig(r=2, task_type="SEQ_CLS", use_dora=True),
        peft.LoraConfig(r=2, modules_to_save=["classifier"]),
        peft.IA3Config(task_type="SEQ_CLS"),
        peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2),
    ],
    ids=["lora", "dora", "no task", "ia3", "prompt"],
)
def test_an_adapter_is_loaded_with_its_head_and_only_it_is_trainable(tmp_path, config):
    model = adapter(tmp_path, config, num_labels=3)
    assert_same_model(load(tmp_path / "adapter")[0], model)


def test_an_adapter_whose_base_has_moved_takes_another(tmp_path):
    model = adapter(tmp_path)
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(fs.FisherscopeError, match="--base"):
        load(tmp_path / "adapter")
    assert_same_model(load(tmp_path / "adapter", str(tmp_path / "moved"))[0], model)


@pytest.mark.parametrize("part", ["query.lora_A", "classifier"])
def test_weights_that_neither_adapter_nor_base_holds_are_refused(tmp_path, part):
    adapter(tmp_path)
    path = tmp_path / "adapter" / "adapter_model.safetensors"
    save_file({k: v.clone() for k, v in load_file(path).items() if part not in k}, path)
    with pytest.raises(fs.FisherscopeError, match=part):
        load(tmp_path / "adapter")


def test_a_pickled_adapter_is_refused(tmp_path):
    adapter(tmp_path).save_pretrained(tmp_path / "old", safe_serialization=False)
    with pytest.raises(fs.FisherscopeError, match="only pickled weights"):
        load(tmp_path / "old")


def test_an_adapter_may_not_name_a_pickle_or_a_further_model(tmp_path):
    adapter(tmp_path, peft.MultitaskPromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2))
    torch.save({}, tmp_path / "source.bin")
    source = {"prompt_tuning_init_state_dict_path": str(tmp_path / "source.bin")}
    config, before = tmp_path / "adapter" / "adapter_config.json", torch.load
    edit(config, prompt_tuning_init="EXACT_SOURCE_TASK", **source)
    with pytest.raises(fs.FisherscopeError, match=r"source\.bin, a pickle"):
        load(tmp_path / "adapter")
    assert torch.load is before
    edit(config, peft_type="SHADOW", shadow_model=str(tmp_path / "base"))
    with pytest.raises(fs.FisherscopeError, match="further models"):
        load(tmp_path / "adapter")


def test_a_configuration_does_not_choose_its_own_kernels(tmp_path):
    saved(bert(), tmp_path)
    edit(tmp_path / "config.json", attn_implementation="sdpa", experts_implementation="sonicmoe")
    config = load(tmp_path)[0].config
    assert config._attn_implementation == config._experts_implementation == "eager"


def test_an_adapter_gets_the_revision_of_the_base_that_it_names(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    model, cached = adapter(tmp_path), tmp_path / "models--own--base"
    saved(bert(initializer_range=0.1), cached / "snapshots" / ("b" * 40))
    (tmp_path / "base").rename(cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("b" * 40)
    config = tmp_path / "adapter" / "adapter_config.json"
    edit(config, base_model_name_or_path="own/base", revision="a" * 40)
    assert_same_model(load(tmp_path / "adapter")[0], model)


def test_a_tokenizers_limit_that_is_no_number_is_refused(tmp_path):
    sources = [Repository(saved(bert(), tmp_path))]
    edit(tmp_path / "tokenizer_config.json", model_max_length="n/a")
    with pytest.raises(fs.FisherscopeError, match="--max-length"):
        tokenized([TEXTS], bert(), sources, None, [])


def test_long_texts_are_cut_to_the_models_positions_and_counted(tmp_path):
    sources, notes = [Repository(saved(bert(), tmp_path))], []
    ids = tokenized([[*TEXTS, "bad " * 30]], bert(), sources, None, notes)["input_ids"]
    assert (ids, notes) == ([*IDS, [2, *[6] * 8, 3]], ["Cut 1 of 4 texts to 10 tokens."])
    settings = bert().config.to_diff_dict() | {"model_type": "roberta", "pad_token_id": 1}
    roberta = seeded(lambda: hf.RobertaForMaskedLM(hf.RobertaConfig(**settings)))
    ids = tokenized([["bad " * 30]], roberta, sources, None, [])["input_ids"]
    assert roberta(torch.tensor(ids)).logits.shape[1] == 8


def test_a_folder_with_no_tokenizer_does_not_get_an_empty_one(tmp_path):
    bert().save_pretrained(tmp_path)
    with pytest.raises(fs.FisherscopeError, match=r"no tokenizer.*--tokenizer"):
        tokenized([TEXTS], bert(), [Repository(str(tmp_path))], None, [])


def test_an_encoder_decoder_is_given_its_targets_as_labels(tmp_path):
    sizes = {"d_model": 4, "d_kv": 2, "d_ff": 4, "num_layers": 1, "num_heads": 2}
    config = hf.T5Config(vocab_size=9, decoder_start_token_id=0, **sizes)
    model = seeded(lambda: hf.T5ForConditionalGeneration(config))
    sources = [Repository(saved(bert(), tmp_path))]
    X = tokenized([TEXTS[:2], TEXTS[1::-1]], model, sources, None, [])
    assert X["labels"] == [[2, 6, 3], [2, 5, 7, 3]]
    assert fs.effective_dimension(model, X).n == 7
    with pytest.raises(fs.FisherscopeError, match="--variable SOURCE --variable TARGET"):
        tokenized([TEXTS], model, sources, None, [])
