"""Print pip constraints that hold each dependency at the floor that pyproject.toml gives it."""

from declarations import dependencies, extras

if __name__ == "__main__":
    for group in (dependencies(), *extras().values()):
        for name, version in group.items():
            print(f"{name}=={version}")
