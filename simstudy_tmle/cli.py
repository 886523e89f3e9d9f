"""The command line: arguments and printing only. Each command imports what it needs, so that `--help` is quick."""

import gc
import io
import os
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simstudy_tmle.core.errors import InputError, SimstudyError, unknown
from simstudy_tmle.core.memory import own_this_process
from simstudy_tmle.version import __version__

if TYPE_CHECKING:
    from simstudy_tmle.model.study import Study
    from simstudy_tmle.reporting.results import Results

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or the name of a shipped study.")]
Folder = Annotated[Path, typer.Argument(metavar="RESULTS", help="A results folder.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key: grid.n=[100,200].")]
Plugins = Annotated[list[Path] | None, typer.Option("--plugin", metavar="FILE", help="Load your own Python or R code.")]
Where = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Choose values of a key, such as n=100,400. Repeatable.")
]
Data = Annotated[Path | None, typer.Option("--data", metavar="FILE", help="The data file, in place of dgp.data.file.")]
Jobs = Annotated[int | None, typer.Option("--jobs", "-j", help="Processes to use.  [default: all cores]")]
Replicates = Annotated[str | None, typer.Option(metavar="R", help="Override the number of replicates.")]


def _keys(help_: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="A,B", help=help_)


def _version(asked: bool) -> None:
    if asked:
        print(f"simstudy-tmle {__version__}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Simulation studies of causal estimators, from a short YAML file."""


def _load_plugins(files: list[Path] | None) -> None:
    from simstudy_tmle.core.plugin_files import load_plugin

    for file in files or ():
        load_plugin(file)


def _study(
    name: str, settings: list[str] | None, plugins: list[Path] | None, data: Path | None, replicates: str | None = None
) -> "Study":
    from simstudy_tmle.reading.loading import load, parse_overrides

    _load_plugins(plugins)
    return load(
        name,
        parse_overrides([*(settings or ()), *([] if replicates is None else [f"replicates={replicates}"])]),
        data=data,
    )


def _results(folder: Path) -> "Results":
    from simstudy_tmle.reporting.results import read_results

    results = read_results(folder)
    if results.unfinished:
        print(
            f"note: these are the rows of an earlier run; the latest is unfinished: {results.unfinished}",
            file=sys.stderr,
        )
    return results


def _pairs(texts: list[str] | None) -> dict[str, list[str]]:
    pairs: dict[str, list[str]] = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--where takes KEY=VALUE, such as n=100, not '{text}'")
        pairs.setdefault(key.strip(), []).append(value.strip())
    return pairs


@app.command()
def run(
    study: StudyName,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The results folder.  [default: results/NAME]")
    ] = None,
    jobs: Jobs = None,
    replicates: Replicates = None,
    settings: Sets = None,
    figures: Annotated[bool, typer.Option(help="Draw the figures that apply.")] = True,
    plugins: Plugins = None,
    data: Data = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/K", help="Run share I of K; a plain run gathers them.")
    ] = None,
) -> None:
    """Compute what is missing, print the summary and the first verdicts, and write the figures."""
    try:
        loaded = _study(study, settings, plugins, data, replicates)
        from simstudy_tmle import api
        from simstudy_tmle.core.files import folder_name
        from simstudy_tmle.reporting.ending import ending

        out = out or Path("results", folder_name(loaded.name))
        if shard is not None:
            api.run_share(loaded, shard, out, jobs, scheduler=scheduler)
            return
        results = api.run(loaded, out, jobs, scheduler=scheduler, figures=figures)
    except KeyboardInterrupt as interrupt:
        print("\nInterrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        print("Finished work is kept: run the same command again to resume.", file=sys.stderr)
        raise typer.Exit(130) from None
    print(ending(results), flush=True)
    print(f"Results are in {out}; `simstudy-tmle report` makes one page of them.", file=sys.stderr)
    if (results.summary()["replicates"] == 0).any():
        print("error: an estimator failed in every replicate of a cell; `replay` shows a traceback", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def check(
    study: StudyName, replicates: Replicates = None, settings: Sets = None, plugins: Plugins = None, data: Data = None
) -> None:
    """Validate a study, and preview its truths, overlap, variables, size and run time."""
    loaded = _study(study, settings, plugins, data, replicates)
    from simstudy_tmle.runner.preview import preview

    for line in preview(loaded):
        print(line, flush=True)
    for notice in loaded.notices:
        print(f"note: {notice}", file=sys.stderr)


@app.command()
def power(
    study: StudyName,
    target: Annotated[float, typer.Option(metavar="P", help="The power to reach.")] = 0.8,
    replicates: Annotated[
        int | None, typer.Option(metavar="R", help="The size of the last trial.  [default: 1,000 to 6,000]")
    ] = None,
    max_n: Annotated[int, typer.Option(metavar="N", help="The largest n to try.")] = 100_000,
    format: Annotated[str, typer.Option(metavar="table|csv|markdown|latex")] = "table",
    where: Where = None,
    jobs: Jobs = None,
    settings: Sets = None,
    plugins: Plugins = None,
    data: Data = None,
) -> None:
    """Find the n at which each estimator reaches a power."""
    loaded = _study(study, settings, plugins, data)
    from simstudy_tmle import api
    from simstudy_tmle.reporting.tables.labels import Labels
    from simstudy_tmle.reporting.tables.render import check_format, render_sizes

    check_format(format)
    sizes = api.sample_size(loaded, target, where=_pairs(where), replicates=replicates, max_n=max_n, jobs=jobs)
    print(render_sizes(sizes, target, Labels(loaded.labels), format).rstrip("\n"))


@app.command()
def sample(
    study: StudyName,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file.")],
    n: Annotated[
        float | None, typer.Option("--n", metavar="N", help="The sample size.  [default: the grid's first]")
    ] = None,
    replicate: Annotated[int, typer.Option(metavar="R")] = 1,
    where: Where = None,
    settings: Sets = None,
    plugins: Plugins = None,
    data: Data = None,
) -> None:
    """Write one replicate's data set."""
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--out must end in .csv or .parquet, not '{out.name}'")
    loaded = _study(study, settings, plugins, data)
    from simstudy_tmle import api
    from simstudy_tmle.core.files import atomic

    frame = api.sample(loaded, n, replicate, _pairs(where))
    with atomic(out) as temporary:
        (frame.to_csv if out.suffix.lower() == ".csv" else frame.to_parquet)(temporary, index=False)
    print(out)


@app.command()
def replay(
    folder: Folder,
    replicate: Annotated[int, typer.Option(metavar="R")],
    where: Where = None,
    plugins: Plugins = None,
    data: Data = None,
) -> None:
    """Rerun one replicate in this process, with the full traceback."""
    from simstudy_tmle import api

    _load_plugins(plugins)
    with warnings.catch_warnings(record=True) as caught:
        rows = api.replay(folder, replicate, _pairs(where), data=data)
    for _, row in rows.iterrows():
        print("\n".join(f"{name:<23} {value}" for name, value in row.dropna().items() if str(value)), end="\n\n")
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)
    raise typer.Exit(int((rows["status"] == "failed").any()))


@app.command()
def summary(
    folder: Folder,
    format: Annotated[str, typer.Option(metavar="table|csv|markdown|latex")] = "table",
    measures: Annotated[str | None, _keys("The measures to show, such as bias,coverage.")] = None,
    across: Annotated[str | None, _keys("The keys that go across, such as n.")] = None,
    down: Annotated[str | None, _keys("The keys that go down, in order.")] = None,
    where: Where = None,
    decimals: Annotated[int | None, typer.Option(metavar="D", help="A fixed number of decimals.")] = None,
    errors: Annotated[bool, typer.Option(help="Show Monte Carlo errors.")] = True,
    marks: Annotated[bool, typer.Option(help="Mark the rows that need care.")] = True,
) -> None:
    """Print the performance table."""
    from simstudy_tmle.reporting.tables.layout import Look
    from simstudy_tmle.reporting.tables.render import render

    rows = _results(folder).narrowed(_pairs(where))
    print(render(rows, format, measures, across, down, Look(decimals, errors, marks)).rstrip("\n"))


@app.command()
def explain(folder: Folder, where: Where = None) -> None:
    """Say which intervals fail, why, and what to try."""
    print(_results(folder).explain(_pairs(where)))


@app.command()
def plot(
    folder: Folder,
    kind: Annotated[list[str] | None, typer.Option(help="A kind of figure.  [default: all that apply]")] = None,
    format: Annotated[str, typer.Option(metavar="png|pdf|svg")] = "png",
    x: Annotated[str | None, typer.Option("--x", metavar="KEY", help="The key along the horizontal axis.")] = None,
    where: Where = None,
    rows: Annotated[str | None, _keys("The keys that make the rows of panels.")] = None,
    columns: Annotated[str | None, _keys("The keys that make the columns of panels.")] = None,
    colour: Annotated[
        str | None, typer.Option("--colour", "--color", metavar="KEY", help="The key of colours and markers.")
    ] = None,
    measures: Annotated[str | None, _keys("The measures of a nested-loop plot.")] = None,
    width: Annotated[
        str | None, typer.Option(metavar="W", help="single or double for a journal's columns, or such as 12cm.")
    ] = None,
    titles: Annotated[bool, typer.Option(help="Draw the title and notes, or else print them as a caption.")] = True,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A .png, .pdf or .svg file for one kind.")] = None,
) -> None:
    """Regenerate figures from the stored rows."""
    from simstudy_tmle.reporting.figures.catalogue import write_figure, write_figures
    from simstudy_tmle.reporting.figures.choices import Choices

    results, choices = _results(folder), Choices(x, _pairs(where), rows, columns, colour, measures, width, titles)
    if out is None:
        captions = write_figures(results, results.output_folder() / "figures", kind, format, choices)
    elif kind and len(kind) == 1:
        captions = {out: write_figure(results, kind[0], out, choices)}
    else:
        raise InputError("--out is one file, so it needs one --kind")
    for path, caption in captions.items():
        print(path, flush=True)
        if not titles:
            print(f"caption: {caption}", file=sys.stderr)


@app.command()
def report(folder: Folder) -> None:
    """Write one self-contained report.html."""
    from simstudy_tmle.reporting.report.page import write_report

    print(write_report(_results(folder)))


@app.command()
def archive(
    folder: Folder,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where archives go.  [default: results/archive]")
    ] = None,
    with_replicates: Annotated[bool, typer.Option("--with-replicates", help="Add replicates.parquet.")] = False,
) -> None:
    """Freeze the tables and figures with their provenance, in a new folder."""
    from simstudy_tmle.reporting.archive.freeze import archive as freeze

    print(freeze(_results(folder), to, with_replicates))


@app.command()
def verify(
    folder: Annotated[Path, typer.Argument(metavar="ARCHIVE")],
    jobs: Jobs = None,
    plugins: Plugins = None,
    data: Data = None,
) -> None:
    """Check an archive's checksums, rerun its study, and compare."""
    from simstudy_tmle.reporting.archive.verification import verify as compare

    _load_plugins(plugins)
    print(verification := compare(folder, jobs, data=data))
    raise typer.Exit(0 if verification.ok else 1)


@app.command()
def init(
    example: Annotated[str | None, typer.Argument(help="The example to copy. Without it, they are listed.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write it.  [default: EXAMPLE.yaml]")
    ] = None,
) -> None:
    """Write a commented study to start from, or list the examples."""
    from simstudy_tmle.reading.examples import data_of, examples, title_of

    paths = examples()
    if example is None and out is None:
        print(*(f"{name:<16} {title_of(path)}" for name, path in paths.items()), sep="\n")
        print("\n`simstudy-tmle init starter` writes starter.yaml here.", file=sys.stderr)
        return
    if (example := example or "starter") not in paths:
        raise InputError(unknown("example", example, paths))
    if (out := out or Path(f"{example}.yaml")).exists():
        raise InputError(f"{out} exists, and is left as it is; choose another name with --out")
    data = data_of(paths[example])
    if data and (copy := out.with_name(data.name)).exists() and copy.read_bytes() != data.read_bytes():
        raise InputError(f"{copy} exists, and is left as it is; choose another folder with --out")
    out.write_bytes(paths[example].read_bytes())
    print(out)
    if data:
        copy.write_bytes(data.read_bytes())
        print(copy)


@app.command()
def schema() -> None:
    """Print the JSON Schema of study files, for editors."""
    import json

    from simstudy_tmle.reading.file.schema import json_schema

    print(json.dumps(json_schema(), indent=2))


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # matrices are small, and idle BLAS threads spin
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    own_this_process()
    gc.set_threshold(200_000)  # else a fifth of start-up goes on searching the imports for garbage
    try:
        app(prog_name="simstudy-tmle")
    except (SimstudyError, OSError) as error:
        print(*(f"error: {line}" for line in str(error).splitlines()), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | OSError) else 1)
    except MemoryError:
        print("error: out of memory; finished work is kept, so free some or use fewer jobs", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # and as much again at exit
