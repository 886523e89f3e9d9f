import io

import matplotlib
import numpy as np
import pytest
from PIL import Image
from reporting.synthetic import fail, make_results, make_rows
from scipy import stats

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.figure_kinds import KINDS
from simstudy_tmle.reporting.figures.catalogue import applicable
from simstudy_tmle.reporting.figures.rates import fit_rate

pytestmark = pytest.mark.filterwarnings("error")


def full_rows(**options):
    rows = make_rows(times=2, **options)
    return rows.assign(influence_gap=rows["linear_term"], influence_rmse=rows["se"])


def texts(figure):
    return " ".join(text.get_text().replace("\n", " ") for text in figure.findobj(matplotlib.text.Text))


def marked(axes):
    return [line for line in axes.lines if line.get_marker().lower() != "none"]


def test_every_kind_is_written_with_awkward_labels_and_no_global_change(tmp_path):
    before = dict(matplotlib.rcParams)
    rows = full_rows(scenarios=["../x $\\bad{$ 日本"], estimators=["_a", "$^$"], estimands=["rr"], replicates=20)
    fail(rows, (rows["estimator"] == "_a") & (rows["n"] == 100))
    paths = make_results(rows, tmp_path, title="$\\bad{$").write_figures()
    assert paths == [tmp_path / "figures" / f"{kind}.png" for kind in KINDS if kind != "nested_loop"]
    assert sorted((tmp_path / "figures").iterdir()) == sorted(paths)
    assert dict(matplotlib.rcParams) == before


def test_vector_formats_rasterise_the_clouds_and_repeat_exactly(tmp_path):
    results = make_results(make_rows(scenarios=["one"]), tmp_path)
    svg, pdf = (results.write_figures(["estimates"], format)[0].read_bytes() for format in ("svg", "pdf"))
    assert b"<image" in svg
    assert pdf.startswith(b"%PDF")
    assert b"/Type3" not in pdf
    assert results.plot("estimates").to_bytes("svg") == svg


@pytest.mark.parametrize("replicates", [1, 3])
def test_rows_with_no_spread_can_be_drawn(replicates):
    rows = full_rows(grid={"n": [50]}, scenarios=["one"], replicates=replicates)
    rows[["estimate", "ci_lower", "ci_upper"]] = 0.5
    rows[["se", "interaction", "linear_term", "remainder", "influence_gap", "efficient_sd"]] = 0.0
    results = make_results(rows)
    for kind in applicable(results):
        results.plot(kind).draw_without_rendering()


def test_only_kinds_that_apply_are_drawn(tmp_path):
    rows = make_rows(scenarios=["one"]).assign(interaction=np.nan, se=np.nan, ci_lower=np.nan, ci_upper=np.nan)
    results = make_results(rows, tmp_path)
    results.write_figures()
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {"bias", "sd", "estimates"}
    with pytest.raises(InputError, match="needs the error decomposition"):
        results.plot("vanishing")
    with pytest.raises(InputError, match="did you mean 'zipper'"):
        results.plot("ziper")
    with pytest.raises(InputError, match="unknown figure format"):
        results.write_figures(format="gif")


def test_points_are_the_measures_of_their_own_panel():
    rows = make_rows({"n": [400, 100], "tau": [2, 0, 1]}, estimators=["tmle", "aipw"], replicates=40)
    results = make_results(rows)
    figure = results.plot("bias", x="n", where={"tau": 1})
    chosen = rows[rows["tau"] == 1]
    for axes in figure.axes:
        expected = chosen[chosen["scenario"] == axes.get_title()].pivot_table("estimate", "estimator", "n") - 0.5
        np.testing.assert_allclose([line.get_ydata() for line in marked(axes)], expected.loc[["tmle", "aipw"]])
    assert results.plot("bias", where={"scenario": "right"}).axes[0].get_xlabel() == "tau"


def test_coverage_bars_are_wilson_intervals():
    rows = make_rows({"n": [100]}, ["one"])
    covering = rows["truth"].between(rows["ci_lower"], rows["ci_upper"]).sum()
    bar = make_results(rows).plot("coverage").axes[0].lines[1].get_ydata()[:2]
    np.testing.assert_allclose(bar, stats.binomtest(covering, len(rows)).proportion_ci(method="wilson"), atol=1e-5)


def test_the_zipper_colours_the_intervals_that_miss():
    rows = make_rows(estimands=["rr"]).query("n == 100 and scenario == 'wrong'")
    misses = (~rows["truth"].between(rows["ci_lower"], rows["ci_upper"])).sum()
    black = make_results(rows).plot("zipper").axes[0].lines[1]
    assert misses > 0
    assert (black.get_color(), len(black.get_xdata())) == ("black", 3 * misses)


def test_the_cloud_is_every_replicate_and_the_slope_is_least_squares():
    rows = make_rows({"n": [100, 200, 800]}, ["one"])
    top, middle, _ = make_results(rows).plot("vanishing").axes
    np.testing.assert_array_equal(np.concatenate([line.get_ydata() for line in marked(top)]), rows["interaction"])
    sd = rows.groupby("n")["interaction"].std()
    slope = stats.linregress(np.log(sd.index), np.log(sd)).slope
    assert (middle.get_xscale(), middle.get_yscale()) == ("log", "log")
    assert f"slope {slope:.2f}".replace("-", "−") in middle.texts[0].get_text()


def test_the_error_of_a_slope_through_two_points():
    _, slope, error = fit_rate(np.array([1, np.e**2]), np.array([1, np.e**-1]), np.array([0.03, 0.04 / np.e]))
    assert (slope, error) == pytest.approx((-0.5, 0.05 / 2))


def test_calibration_shows_the_median_at_each_time():
    rows = make_rows({"n": [100]}, ["one"], ["gcomp", "tmle"], times=3)
    untargeted, targeted = marked(make_results(rows).plot("calibration").axes[0])
    np.testing.assert_allclose(untargeted.get_ydata(), np.median(rows["score_by_time"][:50].tolist(), axis=0))
    np.testing.assert_array_equal(targeted.get_ydata(), 0)


def test_calibration_gives_ipw_weights_and_no_residual():
    figure = make_results(make_rows({"n": [100]}, ["one"], ["ipw", "tmle"], times=3)).plot("calibration")
    residuals, weights = (marked(axes)[0].get_ydata() for axes in figure.axes)
    assert np.isnan(residuals).all() and (weights > 1).all()
    assert "No outcome is fitted by ipw" in texts(figure)


def test_with_one_sample_size_the_terms_are_drawn_by_estimator():
    rows = make_rows({"n": [100]}, ["one"], ["ipw", "tmle"])
    [axes] = make_results(rows).plot("decomposition").axes
    expected = np.sqrt((rows["interaction"] ** 2).groupby(rows["estimator"]).mean())
    assert [text.get_text() for text in axes.get_xticklabels()] == ["ipw", "tmle"]
    np.testing.assert_allclose(marked(axes)[1].get_ydata(), expected)


@pytest.mark.parametrize("kind", ["bias", "sd", "estimates", "vanishing", "decomposition"])
def test_an_outlier_is_named_at_the_edge_and_does_not_set_the_scale(kind):
    rows = make_rows(scenarios=["one"])
    rows.loc[0, ["estimate", "interaction"]] = 1e6
    fail(rows, [1])
    figure = make_results(rows).plot(kind)
    assert all(axes.get_ylim()[1] < 10 for axes in figure.axes)
    assert "off the scale" in texts(figure)
    assert "aipw 1 of 100" in texts(figure)


def test_an_estimator_looks_the_same_in_every_figure_and_unlike_the_others():
    results = make_results(make_rows(scenarios=["one"], estimators=["tmle", *"abcdefgh", "aipw"], replicates=5))
    everyone = [(line.get_color(), line.get_marker()) for line in marked(results.plot("sd").axes[0])]
    alone = marked(results.plot("bias", where={"estimator": "c"}).axes[0])[0]
    assert (alone.get_color(), alone.get_marker()) == everyone[3]
    assert [len(set(column)) for column in zip(*everyone, strict=True)] == [10, 10]


def test_panels_that_are_left_out_are_counted():
    results = make_results(make_rows({"n": [100]}, [f"s{number}" for number in range(26)], replicates=2))
    assert "first 24 of 26 panels" in texts(results.plot("bias", x="n"))


def test_a_small_png_looks_like_the_full_one():
    figure = make_results(make_rows()).plot("vanishing")
    images = (figure.to_small_png(80), figure.to_bytes("png", 80))
    small, full = (np.asarray(Image.open(io.BytesIO(image)).convert("RGB"), dtype=int) for image in images)
    assert abs(small - full).max() <= 24
    assert (small[0, 0] == 255).all()
