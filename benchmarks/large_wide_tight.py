"""The wide network on 60,000 inputs, to ±2%."""

from benchmarks.large_wide import run

if __name__ == "__main__":
    run(0.02, epochs=300)
