"""The study files that come with the package."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent


def shipped() -> dict[str, Path]:
    """The shipped studies: inside the package once it is installed, and beside it in a checkout."""
    folder = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def examples() -> dict[str, Path]:
    return {"starter": PACKAGE / "starter.yaml", **shipped()}


def title_of(path: Path) -> str:
    lines = path.read_text(encoding="utf-8").splitlines()
    return next(line.removeprefix("title:").strip() for line in lines if line.startswith("title:"))


def data_of(path: Path) -> Path | None:
    """The data file that an example names."""
    text = path.read_text(encoding="utf-8")
    return next((file for file in path.parent.glob("*.csv") if f"file: {file.name}" in text), None)
