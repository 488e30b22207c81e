import peft
import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import fisherscope as fs
from fisherscope.api.prepare import prepare
from tests.adapters.test_huggingface import SHARED, SIZES, TEXTS, bert, built, gpt2, tokens
from tests.fisher.oracle import assert_both_sides, assert_matrix, normal, oracle, seeded

TARGETS = [[4, 1], [3, 5, 6, 1], [2, 6, 1]]


def matrix(model, X):
    return prepare(model, X).fisher_matrices()[0]


def only(model, part):
    """Leave few parameters trainable, so that the oracle is quick."""
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(part in name)
    return model


def spans(model, ids):
    found = model(input_ids=ids)
    return torch.stack([found.start_logits, found.end_logits], dim=1)


def test_an_answer_s_start_and_end_are_two_choices_among_the_unpadded_tokens():
    model = bert(hf.BertForQuestionAnswering)
    each = [oracle(model, torch.tensor([text]), "categorical", call=spans) for text in TEXTS]
    assert_both_sides(model, tokens(), None, sum(each) / 3)
    singly = iter([{"input_ids": [text]} for text in TEXTS])
    for X in (tokens("left", 6), singly):
        assert_matrix(matrix(model, X), sum(each) / 3, 1e-10)
    assert prepare(model, tokens()).observations == 3


def test_a_question_answering_head_without_spans_is_refused():
    config = hf.XLMConfig(
        vocab_size=7, emb_dim=4, n_layers=1, n_heads=1, start_n_top=1, end_n_top=1
    )
    with pytest.raises(fs.FisherscopeError, match="no start and end logits"):
        prepare(built(hf.XLMForQuestionAnswering, config), tokens())


def test_a_translation_is_scored_to_the_end_of_its_labels_however_they_are_padded():
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 1), ("ffn_dim", 4))
    }
    special = {"pad_token_id": 0, "decoder_start_token_id": 0, "eos_token_id": 1}
    config = hf.MarianConfig(vocab_size=7, d_model=4, init_std=0.5, **sizes, **special)
    model = only(built(hf.MarianMTModel, config), "fc2")
    expected = sum(
        oracle(
            model,
            torch.tensor([text]),
            "categorical",
            call=lambda m, ids, y=target: m(ids, labels=torch.tensor([y])).logits,
        )
        for text, target in zip(TEXTS, TARGETS, strict=True)
    )
    zeros = torch.tensor([target + [0] * (4 - len(target)) for target in TARGETS])
    labels = zeros.masked_fill(zeros == 0, -100)
    shifted = {**tokens(), "decoder_input_ids": model.prepare_decoder_input_ids_from_labels(labels)}
    loader = DataLoader([0], collate_fn=lambda _: shifted | {"labels": labels})
    collate = loader.collate_fn
    for X in ({"input_ids": TEXTS, "labels": TARGETS}, {**tokens(), "labels": zeros}, loader):
        engine = prepare(model, X)
        assert engine.observations == 9
        assert_matrix(engine.fisher_matrices()[0], expected / 9, 1e-6)
    assert loader.collate_fn is collate
    with pytest.raises(fs.FisherscopeError, match="where each target ends"):
        prepare(model, shifted | {"labels": None})


def test_frames_of_a_sound_s_padding_are_not_scored():
    config = hf.Wav2Vec2Config(
        **SIZES,
        conv_dim=[4],
        conv_kernel=[4],
        conv_stride=[2],
        num_conv_pos_embeddings=2,
        num_conv_pos_embedding_groups=1,
        feat_extract_norm="layer",
    )
    model = only(built(hf.Wav2Vec2ForAudioFrameClassification, config), "classifier")
    sound, mask = normal(2, 12), (torch.arange(12) < torch.tensor([[12], [6]])).long()
    clips = [sound[:1], sound[1:, :6]]
    expected = sum(oracle(model, x, "categorical", call=lambda m, x: m(x).logits) for x in clips)
    X = {"input_values": sound * mask, "attention_mask": mask}
    assert_matrix(matrix(model, X), expected / 2, 1e-8)


def test_the_tokens_that_stand_for_an_image_are_not_observations():
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**SIZES, image_size=4, patch_size=2),
        text_config=hf.LlamaConfig(**SIZES, **SHARED),
        image_token_index=6,
        vision_feature_layer=-1,
    )
    model = only(built(hf.LlavaForConditionalGeneration, config), "lm_head")
    X = {"input_ids": torch.tensor([[1, 6, 6, 6, 6, 2, 3]]), "pixel_values": normal(1, 3, 4, 4)}
    assert prepare(model, X).observations == 2


def test_a_bidirectional_model_with_a_language_model_s_name_scores_every_token():
    config = hf.XLMConfig(vocab_size=7, emb_dim=4, n_layers=1, n_heads=1, pad_index=0)
    assert prepare(built(hf.XLMWithLMHeadModel, config), tokens()).observations == 9


def test_every_argument_along_the_tokens_moves_with_the_padding():
    config = hf.XLMConfig(vocab_size=7, emb_dim=4, n_layers=1, n_heads=1, n_langs=2, pad_index=0)
    model = only(built(hf.XLMForTokenClassification, config), "lang_embeddings")
    right, left = (dict(tokens(side, 5)) for side in ("right", "left"))
    found = [matrix(model, X | {"langs": X["input_ids"] % 2}) for X in (right, left)]
    assert_matrix(*found, 1e-10)


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda model: peft.get_peft_model(
            model, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
        ),
        lambda model: peft.get_peft_model(
            model, peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
        ),
        lambda model: peft.get_peft_model(
            model, peft.LoraConfig(r=1, init_lora_weights=False, fan_in_fan_out=True), mixed=True
        ),
    ],
    ids=["prompt", "prefix", "mixed"],
)
def test_each_wrapper_of_peft_is_seen_through(wrapped):
    model = seeded(lambda: wrapped(gpt2())).double()

    def call(model, ids):
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
        return logits[:, -ids.shape[1] : -1]

    expected = sum(oracle(model, torch.tensor([text]), "categorical", call=call) for text in TEXTS)
    assert_matrix(matrix(model, tokens("left", 5)), expected / 6, 1e-8)


ODD = st.sampled_from([None, [], [[]], [1, 2], [[1, 2], [3]], [[1], 2], [[0.5, 1]], "ab", [[9]], 1])


MODELS = {"wpe": gpt2(), "qa": bert(hf.BertForQuestionAnswering)}


@pytest.mark.parametrize("part", MODELS)
@pytest.mark.parametrize(
    ("X", "texts"),
    [
        ({"input_ids": [1, 2]}, [[1, 2]]),
        ({"input_ids": [[1, 2], [3]]}, [[1, 2], [3]]),
        ({"input_ids": [[1, 2], [3]], "attention_mask": [[1, 1], [1]]}, [[1, 2], [3]]),
        ({"input_ids": [[1, 2], [3]], "labels": [[1, 2], [3]]}, [[1, 2], [3]]),
        ({"input_ids": [[1, 2]], "attention_mask": None, "labels": None}, [[1, 2]]),
    ],
)
def test_lists_of_tokens_are_read_as_tensors_are(part, X, texts):
    singly = iter([{"input_ids": torch.tensor([text])} for text in texts])
    found, expected = (fs.fisher_spectrum(MODELS[part], x, params=part) for x in (X, singly))
    assert found.mean_trace == pytest.approx(expected.mean_trace, rel=1e-9)
    assert found.mean_trace > 0


@settings(max_examples=25)
@given(
    st.dictionaries(st.sampled_from(["input_ids", "attention_mask", "labels"]), ODD),
    st.sampled_from(list(MODELS)),
)
def test_odd_tokens_give_a_dimension_or_a_clear_error(X, part):
    try:
        result = fs.effective_dimension(MODELS[part], X, n=100, params=part)
    except fs.FisherscopeError:
        return
    assert result.value > 0
