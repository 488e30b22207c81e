"""Many inputs: a ReLU network 64-32-24-10 (d = 3,122) on 1,797 digits."""

from benchmarks.measure import target
from benchmarks.support.race import race

if __name__ == "__main__":
    ours, fastest, _ = race("tall", ["torch.func", "nngeometry", "curvlinops"])
    target("times faster than the fastest peer", fastest / ours, least=2.5)
