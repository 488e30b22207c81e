"""How much of a LoRA adapter of rank 2, 8 or 32 can n examples resolve?

Adapts a sentiment classifier's query and value matrices to a new question: is a review about
food? Needs: pip install "fisherscope[huggingface]"

Two things would make the answer misleading:

- A fresh adapter has B = 0, so A affects nothing. Each adapter is trained before it is measured.
- With two classes, N inputs give a Fisher matrix of rank at most N, however large the adapter.
  So each n is measured on n reviews of its own, and never extrapolated from fewer.
"""

import argparse
import copy
import itertools
import random

import matplotlib.pyplot as plt
import peft
import torch
import transformers as hf

import fisherscope as fs

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
parser.add_argument("--quick", action="store_true", help="use a tiny random model: no download")
arguments = parser.parse_args()
sizes, steps = ([16, 32, 64], 3) if arguments.quick else ([16, 32, 64, 128], 20)

OTHER = ["film", "novel", "album", "museum", "hotel", "concert", "lecture", "garden", "sequel"]
FOOD = ["soup", "bread", "curry", "pizza", "salad", "dessert", "coffee", "steak", "breakfast"]
VERDICTS = ["wonderful", "awful", "bland", "superb", "ordinary", "memorable", "fine", "odd"]
FORMS = [
    "the {} was {}",
    "we found the {} rather {}",
    "honestly , this {} is {}",
    "my sister called their {} {}",
    "that {} was never {}",
    "nobody expected a {} so {}",
]
reviews = list(itertools.product(FORMS, OTHER + FOOD, VERDICTS))
random.Random(0).shuffle(reviews)
texts = [form.format(subject, verdict) for form, subject, verdict in reviews]
about_food = torch.tensor([subject in FOOD for _, subject, _ in reviews]).long()

torch.manual_seed(0)
if arguments.quick:
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(" ".join(texts).split()))]
    tokenizer = hf.DistilBertTokenizer(vocab={word: at for at, word in enumerate(words)})
    shape = {"dim": 32, "hidden_dim": 32, "n_layers": 1, "n_heads": 2, "initializer_range": 0.2}
    base = hf.DistilBertForSequenceClassification(
        hf.DistilBertConfig(vocab_size=len(words), **shape)
    )
else:
    tokenizer = hf.AutoTokenizer.from_pretrained(arguments.model)
    base = hf.AutoModelForSequenceClassification.from_pretrained(arguments.model)


def tokens(rows: slice) -> hf.BatchEncoding:
    return tokenizer(texts[rows], padding=True, return_tensors="pt", return_token_type_ids=False)


def trained_adapter(rank: int) -> torch.nn.Module:
    """Train on reviews that come after the measured ones. Only the adapter is trainable."""
    torch.manual_seed(0)
    # alpha = rank keeps the adapter's scale, alpha / rank, the same for all.
    config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=["q_lin", "v_lin"])
    model = peft.get_peft_model(copy.deepcopy(base), config).train()
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=3e-3)
    for start in range(sizes[-1], sizes[-1] + 16 * steps, 16):
        rows = slice(start, start + 16)
        optimizer.zero_grad()
        model(**tokens(rows), labels=about_food[rows]).loss.backward()
        optimizer.step()
    return model.eval()


figure, (counts, spectra) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
print(f"{'rank':>4} {'parameters':>11} {'n':>5} {'resolved':>9} {'share':>8} {'dimension':>10}")
for rank, colour in zip((2, 8, 32), ("#0072B2", "#D55E00", "#009E73"), strict=True):
    model = trained_adapter(rank)
    results = [fs.effective_dimension(model, tokens(slice(n))) for n in sizes]
    for n, r in zip(sizes, results, strict=True):
        share = r.resolved / r.d
        print(f"{rank:>4} {r.d:>11,} {n:>5} {r.resolved:>9.0f} {share:>8.3%} {r.value:>10.1f}")
    with torch.no_grad():
        guesses = model(**tokens(slice(-64, None))).logits.argmax(dim=1)
    print(f"     held-out accuracy: {(guesses == about_food[-64:]).float().mean():.0%}")
    last = results[-1]
    label = f"rank {rank}: {last.d:,} parameters"
    counts.plot(sizes, [r.resolved for r in results], "o-", color=colour, label=label, ms=4)
    normalised = last.d * last.spectrum.eigenvalues[0] / last.spectrum.mean_trace
    normalised = normalised[normalised > 0]
    spectra.plot(range(1, len(normalised) + 1), normalised, color=colour)

print("n examples of two classes resolve at most n directions, whatever the rank. The dimension")
print("can exceed that count: each direction adds log(1 + κλ) / log κ, and the λ sum to d.")
counts.plot(sizes, sizes, ":", color="grey", label="the cap: one direction an example")
counts.set(xlabel="examples n", ylabel="resolved directions", ylim=(0, None))
counts.legend(frameon=False)
spectra.axhline(1 / last.kappa, color="grey", linestyle="--", label="1/κ: resolved above this")
spectra.set(title=f"n = {sizes[-1]}", yscale="log", xlabel="index")
spectra.set(ylabel="eigenvalue of the normalised Fisher matrix")
spectra.legend(frameon=False)
for panel in figure.axes:
    panel.spines[["top", "right"]].set_visible(False)
figure.savefig("lora_ranks.png", dpi=130)
print("Wrote lora_ranks.png")
