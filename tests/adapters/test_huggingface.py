import numpy as np
import peft
import pytest
import torch
import transformers as hf

import fisherscope as fs
from fisherscope.api.prepare import prepare
from tests.fisher.architectures import Net
from tests.fisher.oracle import assert_both_sides, assert_matrix, dimension, normal, oracle, seeded

SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
SHARED = {
    "vocab_size": 7,
    "max_position_embeddings": 8,
    "initializer_range": 0.5,
    "pad_token_id": 0,
}
TEXTS = [[3, 1, 4, 1], [5, 2], [6, 5, 3]]


def tokens(side="right", width=4):
    pads = [[0] * (width - len(text)) for text in TEXTS]
    pairs = zip(TEXTS, pads, strict=True)
    ids = torch.tensor([text + pad if side == "right" else pad + text for text, pad in pairs])
    return hf.BatchEncoding({"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids})


def unpadded_oracle(model, family="categorical", keep=lambda logits: logits):
    """The sum over the texts, each run alone with no padding."""

    def call(model, ids):
        return keep(model(input_ids=ids).logits)

    return sum(oracle(model, torch.tensor([text]), family, call=call) for text in TEXTS)


def built(kind, config):
    return seeded(lambda: kind(config)).double()


def gpt2(kind=hf.GPT2LMHeadModel, **changes):
    sizes = {
        "n_embd": 4,
        "n_layer": 1,
        "n_head": 2,
        "n_inner": 4,
        "bos_token_id": 1,
        "eos_token_id": 1,
    }
    return built(kind, hf.GPT2Config(**sizes, **SHARED | changes))


def bert(kind=hf.BertForSequenceClassification, **changes):
    return built(kind, hf.BertConfig(**SIZES, **SHARED, **changes))


CLASSIFIERS = {
    "bert": lambda: bert(num_labels=3),
    "distilbert": lambda: built(
        hf.DistilBertForSequenceClassification,
        hf.DistilBertConfig(dim=8, n_layers=2, n_heads=2, hidden_dim=8, **SHARED),
    ),
    "gpt2": lambda: gpt2(hf.GPT2ForSequenceClassification),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_text_classifiers_match_the_unpadded_oracle_however_they_are_padded(name):
    model = CLASSIFIERS[name]()
    expected = unpadded_oracle(model) / 3
    assert assert_both_sides(model, tokens(), None, expected) == "layer-wise"
    for X in (tokens("left", 6), tokens("right", 7), {"input_ids": TEXTS}):
        assert_matrix(prepare(model, X).fisher_matrices()[0], expected, 1e-10)


@pytest.mark.parametrize(
    ("changes", "family"),
    [
        ({"num_labels": 1}, "gaussian"),
        ({"num_labels": 2, "problem_type": "multi_label_classification"}, "bernoulli"),
    ],
)
def test_the_family_follows_the_configuration(changes, family):
    model = bert(**changes)
    assert_matrix(
        prepare(model, tokens()).fisher_matrices()[0], unpadded_oracle(model, family) / 3, 1e-10
    )


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_causal_language_model_counts_its_predicted_tokens(side):
    model = gpt2()
    expected = unpadded_oracle(model, keep=lambda logits: logits[:, :-1]) / 6
    assert assert_both_sides(model, tokens(side, 5), None, expected) == "layer-wise"
    result = fs.effective_dimension(model, tokens(side), n=1e4)
    assert (result.kind, result.value) == (
        "exact",
        pytest.approx(dimension(expected, 1e4), rel=1e-8),
    )
    assert prepare(model, tokens(side)).observations == 6


def test_llama_with_its_float32_normalisation():
    model = built(hf.LlamaForCausalLM, hf.LlamaConfig(**SIZES, **SHARED))
    expected = unpadded_oracle(model, keep=lambda logits: logits[:, :-1]) / 6
    assert (
        assert_both_sides(model.float(), tokens(), None, expected, tolerance=1e-4) == "layer-wise"
    )


@pytest.mark.parametrize(
    ("kind", "count"), [(hf.BertForMaskedLM, 9), (hf.BertForTokenClassification, 3)]
)
def test_heads_on_every_token_skip_the_padding(kind, count):
    model = bert(kind)
    assert_both_sides(model, tokens(), None, unpadded_oracle(model) / count)


def test_an_encoder_decoder_scores_its_decoder():
    config = hf.T5Config(
        vocab_size=7,
        d_model=4,
        d_kv=2,
        d_ff=4,
        num_layers=1,
        num_heads=2,
        relative_attention_num_buckets=4,
    )
    model = built(hf.T5ForConditionalGeneration, config)
    ids = torch.tensor([[1, 2, 3], [4, 5, 6]])
    X = {"input_ids": ids, "decoder_input_ids": ids[:, :2]}
    expected = oracle(
        model, ids, "categorical", call=lambda m, x: m(x, decoder_input_ids=x[:, :2]).logits
    )
    assert_matrix(prepare(model, X).fisher_matrices()[0], expected / 2, 1e-5)
    with pytest.raises(fs.FisherscopeError, match="decoder_input_ids"):
        prepare(model, ids)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (
            hf.ViTForImageClassification,
            hf.ViTConfig(image_size=8, patch_size=4, initializer_range=0.5, **SIZES),
        ),
        (
            hf.ResNetForImageClassification,
            hf.ResNetConfig(embedding_size=2, hidden_sizes=[4], depths=[1], layer_type="basic"),
        ),
    ],
    ids=["vit", "resnet"],
)
def test_image_classifiers(kind, config):
    model, images = built(kind, config), normal(3, 3, 8, 8)
    expected = oracle(model, images, "categorical", call=lambda m, x: m(x).logits)
    assert assert_both_sides(model, {"pixel_values": images}, None, expected) == "layer-wise"


def test_a_fresh_lora_names_its_a_matrices_and_leaves_frozen_weights_out():
    config = peft.LoraConfig(r=2, target_modules=["query", "value"], task_type="SEQ_CLS")
    model = seeded(lambda: peft.get_peft_model(bert(), config)).double()
    assert assert_both_sides(model, tokens(), None, unpadded_oracle(model) / 3) == "layer-wise"
    result = fs.effective_dimension(model, tokens(), n=100, params="lora_")
    assert result.d == 2 * 2 * 2 * 8
    assert any("query.lora_A" in warning and "lora_B" not in warning for warning in result.warnings)


def test_a_large_vocabulary_is_exact_for_few_parameters():
    model = gpt2(vocab_size=1100).requires_grad_(False)
    model.transformer.ln_f.requires_grad_(True)
    result = fs.effective_dimension(model, tokens(), n=1e4)
    expected = torch.zeros(8, 8, dtype=torch.float64)
    model.eval()
    for text in TEXTS:
        norm, head = model.transformer.ln_f, model.lm_head.weight
        hidden = model.transformer(torch.tensor([text])).last_hidden_state[0, :-1].detach()
        for state in hidden:
            jacobian = torch.cat([head * ((state - norm.bias) / norm.weight).detach(), head], dim=1)
            p = (head @ state).softmax(0)
            expected += jacobian.T @ (torch.diag(p) - p[:, None] * p) @ jacobian
    assert (result.kind, result.value) == (
        "exact",
        pytest.approx(dimension(expected, 1e4), rel=1e-9),
    )


def test_a_large_vocabulary_samples_labels_and_says_so():
    model = gpt2(vocab_size=1100)
    right, left = (
        fs.effective_dimension(model, tokens(side, 6), n=1e4, max_rank=100)
        for side in ("right", "left")
    )
    assert (right.kind, right.upper) == ("estimate", np.inf)
    assert any("only a lower bound" in warning for warning in right.warnings)
    assert left.value == pytest.approx(right.value, rel=1e-10)


@pytest.mark.parametrize(
    "build",
    [
        lambda: gpt2(hf.GPT2ForSequenceClassification, pad_token_id=None),
        lambda: built(hf.FNetForSequenceClassification, hf.FNetConfig(**SIZES, **SHARED)),
    ],
    ids=["pools at a pad token", "ignores its mask"],
)
def test_padding_changes_nothing_even_where_the_model_sees_it(build):
    model = build()
    assert_both_sides(model, tokens(), None, unpadded_oracle(model) / 3)


def test_wrappers_are_seen_through_or_warned_of():
    model = gpt2()
    for wrapped in (torch.compile(model), torch.nn.DataParallel(model)):
        assert prepare(wrapped, tokens()).observations == 6
    own = Net(lambda m, **named: m.model(**named).logits, model=model)
    assert "padding" in prepare(own, tokens(), family="categorical").source.warnings[0]


def test_a_model_with_no_head_is_refused():
    with pytest.raises(fs.FisherscopeError, match="BertModel has no head"):
        prepare(bert(hf.BertModel), tokens(), family="gaussian")
