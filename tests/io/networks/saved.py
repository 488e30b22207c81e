"""Tiny models and tokenizers of real kinds, to save in a test's folder."""

import transformers as hf

from tests.fisher.oracle import seeded

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "café"]
TEXTS = ["good film", "bad", "film bad café good"]
IDS = [[2, 5, 7, 3], [2, 6, 3], [2, 7, 6, 8, 5, 3]]


def tokenizer():
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    # Saved with it, since versions of transformers differ in what they return by default.
    names = ["input_ids", "token_type_ids", "attention_mask"]
    return hf.BertTokenizer(vocab=vocabulary, strip_accents=False, model_input_names=names)


def bert(kind=hf.BertForSequenceClassification, **changes):
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 4, "max_position_embeddings": 10, "initializer_range": 0.5}
    return seeded(lambda: kind(hf.BertConfig(vocab_size=len(WORDS), **sizes | changes)))


def saved(model, folder, **options):
    model.save_pretrained(folder, **options)
    tokenizer().save_pretrained(folder)
    return str(folder)
