import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from reporting.synthetic import fail, make_results, make_rows

from simstudy_tmle.language.parser import parse
from simstudy_tmle.reporting.report import description, mathml
from simstudy_tmle.reporting.report.page import write_report
from simstudy_tmle.reporting.results import read_results

PUBLISHED = sorted((Path(__file__).parents[1] / "data" / "published").glob("*/study.yaml"))
STUDY = """
dgp:
  parameters: {T: 2, unused: 99, weights: [[1, 2], [3, 4]]}
  variables:
    for t in 1..T:
      L[t]: normal(0, 1)
  variants:
    <script>: {L1: 2}
grid: {n: 100, unused: [1, 2]}
scenarios:
  <script>: {outcome: L1 < 2}
"""


def reading(markup):
    """MathML as one line, with the parts of fractions, powers and the like in square brackets."""

    def read(element):
        if element.tag in ("mfrac", "msup", "msub", "munderover", "msqrt", "mtr"):
            return element.tag + "".join(f"[{read(part)}]" for part in element)
        return (element.text or "") + "".join(map(read, element))

    return re.sub(r"\s", "", read(ElementTree.fromstring(f"<div>{markup}</div>")))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a - (b - c)", "a−(b−c)"),
        ("a - b*(c + 0.00005)", "a−b·(c+0.00005)"),
        ("-2^2", "−msup[2][2]"),
        ("(-2)^2", "msup[(−2)][2]"),
        ("(a^b)^c", "msup[(msup[a][b])][c]"),
        ("(a/b)^2", "msup[(mfrac[a][b])][2]"),
        ("a * -b", "a·(−b)"),
        ("-(a + b) * c", "−(a+b)·c"),
        ("(a + b) % 2 * c", "((a+b)mod2)·c"),
        ("tau * (x > 0 and (y <= 1 or z))", "τ·1{x>0and(y≤1orz≠0)}"),
        ("not (a and b)", "1{not(a≠0andb≠0)}"),
        ("sum(X[j] + 1 for j in 1..p)", "munderover[∑][j=1][p](msub[X][j]+1)"),
        ("normal(m, sd=2)", "Normal(mean:m,sd:2)"),
        ("gamma(scale=2, shape=3)", "Gamma(scale:2,shape:3)"),
        ("ifelse(x == 1, 2, 3)", "mtr[2][ifx=1]mtr[3][otherwise]"),
        ("abs(L[t-1])", "|msub[L][t−1]|"),
    ],
)
def test_an_equation_means_what_was_written(expression, expected):
    assert reading(mathml.formula(mathml.value(parse(expression)))) == expected


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.parent.name)
def test_published_processes_become_equations(path):
    data = description.study_data(path.read_text(encoding="utf-8"))
    top = description.equations(data["dgp"]["variables"]) + description.parameters(data)
    for equation in [*top, *(inner for loop in top for inner in loop.repeated)]:
        assert "<math" in equation.markup
        assert reading(equation.markup)


def test_the_report_is_one_file_with_every_label_escaped(tmp_path):
    rows = make_rows(scenarios=["<script>"], estimators=["<script>"], estimands=["<script>"], replicates=5)
    fail(rows, [0], "<script> raised")
    make_results(rows, tmp_path, title="<script>", notices=["<script>"], versions={"numpy": "9.9"})
    (tmp_path / "study.yaml").write_text(STUDY)
    page = write_report(read_results(tmp_path)).read_text(encoding="utf-8")
    assert "<script" not in page
    assert all(target.startswith(("data:", "#")) for target in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count("<img") == 9
    assert all(text in page for text in ["&lt;script&gt; raised", "9.9", "simstudy-tmle run", 'class="repeated"'])
    assert "<mn>99</mn>" not in page  # The grid replaces it.
