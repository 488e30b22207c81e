"""Every head with every collator that suits it, on both sides, against texts that are run alone."""

import functools

import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models
from torch.utils.data import DataLoader

import fisherscope as fs
from fisherscope.api.prepare import prepare
from tests.adapters.test_huggingface import SHARED, SIZES, bert, built, gpt2
from tests.adapters.test_huggingface_heads import matrix, only, spans
from tests.fisher.oracle import assert_matrix, normal, oracle

TEXTS = [[3, 2, 4, 1], [5, 1], [6, 5, 1]]
TARGETS = [[4, 1], [3, 5, 6, 1], [2, 6, 1]]
ROWS = [{"input_ids": text} for text in TEXTS]
SIDES = pytest.mark.parametrize("side", ["left", "right"])


def tokenizer(side, pad="t0"):
    core = Tokenizer(models.WordLevel({f"t{index}": index for index in range(7)}, unk_token="t0"))
    special = {"pad_token": pad, "mask_token": "t2"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, padding_side=side, **special)


def logits(model, ids):
    return model(input_ids=ids).logits


def next_tokens(model, ids):
    return logits(model, ids)[:, :-1]


def llama():
    return built(hf.LlamaForCausalLM, hf.LlamaConfig(**SIZES, **SHARED))


def roberta():
    config = hf.RobertaConfig(**SIZES, **SHARED | {"max_position_embeddings": 8})
    return built(hf.RobertaForMaskedLM, config)


def bloom():
    sizes = {"hidden_size": 4, "n_layer": 1, "n_head": 2}
    return built(hf.BloomForCausalLM, hf.BloomConfig(**sizes, **SHARED))


# The model, the parameters to measure, its predictions for one text, and the observations.
HEADS = {
    "label": (lambda: bert(num_labels=3), "LayerNorm.bias", logits, 3),
    "last token's label": (lambda: gpt2(hf.GPT2ForSequenceClassification), "wpe", logits, 3),
    "token label": (lambda: bert(hf.BertForTokenClassification), "LayerNorm.bias", logits, 3),
    "masked token": (lambda: bert(hf.BertForMaskedLM), "LayerNorm.bias", logits, 9),
    "later positions": (roberta, "LayerNorm.bias", logits, 9),
    "span": (lambda: bert(hf.BertForQuestionAnswering), "LayerNorm.bias", spans, 3),
    "next token": (gpt2, "wpe", next_tokens, 6),
    "rotary": (llama, "input_layernorm", next_tokens, 6),
    "no positions": (bloom, "input_layernorm", next_tokens, 6),
}


@functools.cache
def head(name):
    build, part, call, count = HEADS[name]
    model = only(build(), part)
    each = (oracle(model, torch.tensor([text]), "categorical", call=call) for text in TEXTS)
    return model, sum(each) / count


@SIDES
@pytest.mark.parametrize("name", HEADS)
def test_padding_changes_nothing(name, side):
    words, labelled = tokenizer(side), [row | {"labels": row["input_ids"]} for row in ROWS]
    padded = words.pad(ROWS, padding="max_length", max_length=6)
    for X in (
        hf.DataCollatorWithPadding(words, pad_to_multiple_of=6, return_tensors="np")(ROWS),
        hf.DataCollatorForTokenClassification(words)(labelled),
        hf.DataCollatorForLanguageModeling(words, mlm=False)(TEXTS),
        DataLoader(labelled, 2, collate_fn=hf.DataCollatorForSeq2Seq(words)),
        hf.default_data_collator([{key: padded[key][i] for key in padded} for i in range(3)]),
    ):
        assert_matrix(matrix(head(name)[0], X), head(name)[1], 1e-5)


@pytest.mark.parametrize("name", HEADS)
def test_packing_changes_nothing(name):
    pack = hf.DataCollatorWithFlattening
    for X in (
        pack()(ROWS),
        DataLoader(ROWS, 2, collate_fn=pack(return_flash_attn_kwargs=True, return_seq_idx=True)),
        pack(return_position_ids=False, return_seq_idx=True, return_tensors="np")(ROWS),
        pack(return_position_ids=False, return_flash_attn_kwargs=True)(ROWS),
        {
            "input_ids": [TEXTS[0] + TEXTS[1], [0, 0, 0, *TEXTS[2]]],
            "attention_mask": [[1, 1, 1, 1, 2, 2], [0, 0, 0, 1, 1, 1]],
        },
    ):
        assert_matrix(matrix(head(name)[0], X), head(name)[1], 1e-5)


@SIDES
def test_a_token_that_both_begins_and_pads_a_text_is_kept_once(side):
    model, texts = only(gpt2(pad_token_id=None), "wpe"), [[1, 3, 2, 4], [1, 5], [1, 6, 5]]
    X = hf.DataCollatorForLanguageModeling(tokenizer(side, "t1"), mlm=False)(texts)
    each = (oracle(model, torch.tensor([text]), "categorical", call=next_tokens) for text in texts)
    assert_matrix(matrix(model, X), sum(each) / 6, 1e-8)


@SIDES
def test_randomly_masked_texts_are_scored_as_they_were_masked(side):
    model = head("masked token")[0]
    X = hf.DataCollatorForLanguageModeling(tokenizer(side), mlm_probability=0.5, seed=1)(ROWS)
    texts = [
        ids[mask > 0][None] for ids, mask in zip(X["input_ids"], X["attention_mask"], strict=True)
    ]
    expected = sum(oracle(model, ids, "categorical", call=logits) for ids in texts) / 9
    assert_matrix(matrix(model, X), expected, 1e-8)


@SIDES
def test_a_permuted_text_keeps_its_order_of_prediction(side):
    config = hf.XLNetConfig(vocab_size=7, d_model=4, n_layer=1, n_head=1, d_inner=4, pad_token_id=0)
    model = only(built(hf.XLNetLMHeadModel, config), "layer_norm.bias").float()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        X = hf.DataCollatorForPermutationLanguageModeling(tokenizer(side), 0.5, 1)(TEXTS)

    def alone(row):
        real = X["input_ids"][row] != 0
        pairs = {key: X[key][row][real][:, real][None] for key in ("perm_mask", "target_mapping")}
        return {"input_ids": X["input_ids"][row][real][None], **pairs}

    assert_matrix(matrix(model, X), matrix(model, map(alone, range(3))), 1e-4)


@SIDES
def test_each_of_several_choices_is_a_text_of_its_own(side):
    model = only(bert(hf.BertForMultipleChoice), "LayerNorm.bias")
    rows = [{"input_ids": pair, "label": 0} for pair in (TEXTS[:2], TEXTS[1:])]

    def scores(pair):
        return lambda m, _: torch.cat([logits(m, torch.tensor([[text]])) for text in pair], dim=1)

    each = [oracle(model, normal(1, 1), "categorical", call=scores(r["input_ids"])) for r in rows]
    X = hf.DataCollatorForMultipleChoice(tokenizer(side))(rows)
    assert_matrix(matrix(model, X), sum(each) / 2, 1e-8)


@functools.cache
def translator(name, pad_id=0):
    sizes = {
        f"{side}_{part}": size
        for side in ("encoder", "decoder")
        for part, size in (("layers", 1), ("attention_heads", 1), ("ffn_dim", 4))
    }
    if name == "T5":
        sizes = {"d_kv": 2, "d_ff": 4, "num_layers": 1, "num_heads": 1}
    special = {
        "pad_token_id": pad_id,
        "eos_token_id": 1,
        "decoder_start_token_id": int(name != "T5"),
    }
    config = getattr(hf, f"{name}Config")(vocab_size=7, d_model=4, init_std=0.5, **sizes, **special)
    model = only(
        built(getattr(hf, f"{name}ForConditionalGeneration"), config), "final_layer_norm.w"
    )

    def call(target):
        return lambda m, ids: m(ids, labels=torch.tensor([target])).logits

    pairs = zip(TEXTS, TARGETS, strict=True)
    return model, sum(
        oracle(model, torch.tensor([x]), "categorical", call=call(y)) for x, y in pairs
    ) / 9


@SIDES
@pytest.mark.parametrize("name", ["T5", "Bart", "MBart", "M2M100"])
def test_a_target_is_the_same_however_its_labels_are_padded(name, side):
    (model, expected), words = translator(name), tokenizer(side)
    rows = [row | {"labels": target} for row, target in zip(ROWS, TARGETS, strict=True)]
    targets = words.pad({"input_ids": TARGETS})
    for X in (
        hf.DataCollatorForSeq2Seq(words)(rows),
        hf.DataCollatorForSeq2Seq(words, model, pad_to_multiple_of=6)(rows),
        hf.DataCollatorForSeq2Seq(words, model, label_pad_token_id=0)(rows),
        {
            "input_ids": TEXTS,
            "labels": targets.input_ids,
            "decoder_attention_mask": targets.attention_mask,
        },
    ):
        assert_matrix(matrix(model, X), expected, 1e-5)
    with pytest.raises(fs.FisherscopeError, match="Use a collator that pads"):
        prepare(model, hf.DataCollatorWithFlattening()(rows))


@SIDES
def test_a_token_that_both_ends_and_pads_a_target_is_predicted_once(side):
    model, expected = translator("Bart", pad_id=1)
    labels = tokenizer(side, "t1").pad({"input_ids": TARGETS}).input_ids
    assert_matrix(matrix(model, {"input_ids": TEXTS, "labels": labels}), expected, 1e-5)


@pytest.mark.parametrize("kind", [float, int])
def test_multi_hot_labels_make_a_classifier_multi_label(kind):
    model = head("label")[0]
    labels = [list(map(kind, row)) for row in ([1, 0, 1], [0, 0, 0], [0, 1, 0])]
    rows = [row | {"labels": label} for row, label in zip(ROWS, labels, strict=True)]
    collate = hf.DataCollatorWithPadding(tokenizer("left"))
    expected = sum(oracle(model, torch.tensor([text]), "bernoulli", call=logits) for text in TEXTS)
    for X in (
        {"input_ids": TEXTS, "labels": labels},
        DataLoader(rows, 2, collate_fn=collate),
        (collate([row]) for row in rows),
    ):
        assert_matrix(matrix(model, X), expected / 3, 1e-8)
    assert model.config.problem_type is None
    assert_matrix(matrix(model, {"input_ids": TEXTS, "labels": [0, 1, 1]}), head("label")[1], 1e-8)
