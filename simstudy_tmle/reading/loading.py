"""A file, a shipped name or a dict to a `Study`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from simstudy_tmle.core.columns import MEASURES
from simstudy_tmle.core.errors import InputError, Place, Problem, Problems, StudyError, located, nearest, unknown
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.model.study import Cell, DataSource, Precision, Study
from simstudy_tmle.reading.cells import CellBuilder
from simstudy_tmle.reading.examples import shipped
from simstudy_tmle.reading.file.document import Document, plain, read_yaml
from simstudy_tmle.reading.file.overrides import apply_overrides
from simstudy_tmle.reading.file.schema import ReplicatesSpec, StudySpec
from simstudy_tmle.reading.file.validation import validate
from simstudy_tmle.reading.file.yaml_text import as_yaml
from simstudy_tmle.reading.labels import unused_labels
from simstudy_tmle.reading.world.cohort import Cohort, read_cohort
from simstudy_tmle.reading.world.data_file import IN_PYTHON, checksum
from simstudy_tmle.reading.world.grid import read_grid

StudyLike = Study | str | PathLike[str] | Mapping[str, Any]


def load(study: StudyLike, overrides: Mapping[str, Any] | None = None, *, data: Any = None) -> Study:
    """Read and validate a study. It raises `StudyError`, which lists all that is wrong.

    Args:
        study: a study file's path, a shipped study's name, a dict with a study file's keys, or a loaded study.
        overrides: new values of dotted keys, as `--set` gives them.
        data: a path or a data frame that takes the place of `dgp.data.file`.

    Example:
        >>> study = st.load("vanishing_term", {"grid.n": [100, 200], "replicates": 10})
    """
    if isinstance(study, Study):
        if not overrides and data is None:
            return study
        source = study.source if data is None else replace(study.source, given=data)
        return _build(Document(plain(study.data)), study.name, overrides, source, Problems())
    if isinstance(study, Mapping):
        with located(Place()):
            document = Document(plain(study))
            frame = _take_frame(document.data)
            return _build(
                document, "study", overrides, DataSource(Path.cwd(), frame if data is None else data), Problems()
            )
    path = _find(study)
    with located(Place(str(path))):
        enforce("bytes in a study file", path.stat().st_size)
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            place = Place(str(path), error.object.count(b"\n", 0, error.start) + 1)
            raise StudyError(Problem(place, "the file is not UTF-8 text; save it as UTF-8")) from None
    return load_text(text, path.stem, overrides, str(path), DataSource(path.absolute().parent, data))


def load_text(
    text: str,
    name: str,
    overrides: Mapping[str, Any] | None = None,
    source: str = "study.yaml",
    data: DataSource | None = None,
) -> Study:
    problems = Problems()
    return _build(read_yaml(text, source, problems), name, overrides, data or DataSource(), problems)


def load_again(text: str, manifest: Mapping[str, Any], data: Any, source: str = "study.yaml") -> Study:
    """The study of some results, with the very data that they came from. The shipped studies' need not be given."""
    recorded = manifest.get("data")
    if recorded and data is None:
        public = (file for study in shipped().values() for file in study.parent.glob("*.csv"))
        data = next(
            (file for file in public if file.name == recorded["name"] and checksum(file) == recorded["sha256"]), None
        )
    study = load_text(text, str(manifest.get("name")), source=source, data=DataSource(None, data))
    if recorded and study.data_file and study.data_file.sha256 != recorded["sha256"]:
        raise InputError(f"these are not the data of the results: the checksum differs from that of {recorded['name']}")
    return study


def _take_frame(study: dict[str, Any]) -> Any:
    """A data frame under `dgp.data.file` leaves the study, whose text goes into results."""
    dgp = study.get("dgp")
    written = dgp.get("data") if isinstance(dgp, dict) else None
    if not isinstance(written, dict | str | None):
        raise InputError("dgp.data is a mapping; put a data frame under its key file, and name its columns")
    if not isinstance(written, dict) or isinstance(file := written.get("file"), str | None):
        return None
    written["file"] = str(file) if isinstance(file, PathLike) else IN_PYTHON
    return None if isinstance(file, PathLike) else file


def parse_overrides(settings: Sequence[str]) -> dict[str, Any]:
    """`KEY=VALUE` from the command line, with each value read as YAML."""
    overrides = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set takes KEY=VALUE, such as grid.n=[100,200], not '{setting}'")
        problems = Problems()
        overrides[key.strip()] = read_yaml(value, f"--set {key}", problems, tuple(key.strip().split("."))).data
        problems.raise_any()
    return overrides


def _find(study: str | PathLike[str]) -> Path:
    if not isinstance(study, str | PathLike):
        raise InputError(f"a study is a path, a shipped name or a dict, not {type(study).__name__}")
    if (path := Path(study)).is_file():
        return path
    if str(study) in (names := shipped()):
        return names[str(study)]
    close = nearest(path.stem, names)
    hint = f"did you mean the shipped study '{close}'?" if close else f"the shipped studies are {', '.join(names)}"
    raise InputError(f"there is no study file '{study}'; {hint}")


def whole_number(text: str, key: str, least: int, document: Document, problems: Problems) -> int:
    with problems.at(document.place(*key.split("."))):
        value = int(text) if text.isascii() and text.isdigit() and len(text) < 100 else Scope().whole(parse(text))
        if value < least:
            raise InputError(f"{key} must be {least} or more, not {value}")
        if key.startswith("replicates"):
            enforce("replicates", value)
        return value
    return least


def _replicates(spec: ReplicatesSpec, document: Document, problems: Problems) -> tuple[int, Precision | None]:
    if "written" in spec.model_fields_set:
        return whole_number(spec.written, "replicates", 1, document, problems), None
    if not spec.until and not document.lost("replicates"):
        problems.add(document.place("replicates"), "write a number, or such as {until: {coverage: 0.005}, max: 50000}")
    errors = {}
    for name, text in spec.until.items():
        with problems.at(document.place("replicates", "until", name)):
            if name not in MEASURES:
                raise InputError(unknown("measure", name, MEASURES))
            errors[name] = Scope().number(parse(text))
            if errors[name] <= 0:
                raise InputError(f"a Monte Carlo error must be above 0, not {errors[name]:g}")
    most = whole_number(spec.max, "replicates.max", 1, document, problems)
    return most, Precision(errors, min(whole_number(spec.pilot, "replicates.pilot", 20, document, problems), most))


def _build(
    document: Document, name: str, overrides: Mapping[str, Any] | None, source: DataSource, problems: Problems
) -> Study:
    if not isinstance(document.data, dict):
        problems.add(document.place(), "a study is a mapping with the keys dgp, grid and replicates")
        problems.raise_any()
    if overrides:
        apply_overrides(document, overrides, problems)
    spec = validate(StudySpec, document, problems)
    seed = whole_number(spec.seed, "seed", 0, document, problems)
    replicates, until = _replicates(spec.replicates, document, problems)
    cohort = None
    with problems.at(document.place("dgp", "data")):
        if spec.dgp.data:
            cohort = read_cohort(spec.dgp, source)
        elif source.given is not None:
            raise InputError("data are given, but the study has no dgp.data to name their columns")
    if spec.dgp.data and not cohort:  # without its columns, every name would be unknown
        problems.raise_any()
    cells = _cells(spec, seed, cohort, document, problems)
    problems.raise_any()
    notices = dict.fromkeys([*(text for cell in cells for text in cell.notices), *unused_labels(spec, cells)])
    name, text = spec.name or name, document.text or as_yaml(document.data)
    return Study(
        name, spec.title, seed, replicates, cells, tuple(notices), text, document.data, source, until, (), spec.labels
    )


def _cells(
    spec: StudySpec, seed: int, cohort: Cohort | None, document: Document, problems: Problems
) -> tuple[Cell, ...]:
    points = read_grid(spec, document, problems)
    with problems.at(document.place("grid")):
        combinations = len(points) * len(spec.estimands) * max(len(spec.scenarios), 1) * max(len(spec.estimators), 1)
        enforce("combinations of cell, scenario, estimator and estimand", combinations)
        if "base" in spec.dgp.variants:
            problems.add(document.place("dgp", "variants", "base"), "'base' is the process as written; rename it")
        keys = list(dict.fromkeys(key for point in points for key in point))
        builder = CellBuilder(points, spec, seed, cohort, document, problems)
        cells: dict[str, Cell] = {}
        failures = 0
        for point in points:
            before = problems.count
            if cell := builder.cell(point, keys):
                cells.setdefault(repr(cell.keys), cell)
            if (failures := failures + (problems.count > before)) > 20:  # further cells repeat the same problems
                break
        return _with_uniform_keys(list(cells.values()), keys)
    return ()


def _with_uniform_keys(cells: list[Cell], keys: list[str]) -> tuple[Cell, ...]:
    """Give each grid key one type across the cells."""
    kinds = {key: {type(cell.keys[key]) for cell in cells} for key in keys}
    convert = {key: next((kind for kind in (str, float) if kind in kinds[key]), int) for key in keys}
    return tuple(replace(cell, keys={key: convert[key](value) for key, value in cell.keys.items()}) for cell in cells)
