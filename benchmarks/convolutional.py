"""Convolutions: LeNet-5 (d = 61,706) on 500 images of 28 × 28, with 10 classes."""

from benchmarks.measure import show, target
from benchmarks.support.race import race

if __name__ == "__main__":
    ours, fastest, memory = race("convolutional", ["torch.func", "nngeometry"], repeats=1)
    target("times faster than the fastest peer", fastest / ours, least=1)
    show("peak memory", memory, "GB")
