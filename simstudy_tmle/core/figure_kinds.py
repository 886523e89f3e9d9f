"""The kinds of figure, and the files that they may be in."""

from dataclasses import dataclass

FORMATS = ("png", "pdf", "svg")


AGAINST_A_KEY = ("x", "colour")


@dataclass(frozen=True)
class Kind:
    """It is drawn by the function of its name in `module`, if `column` (of the summary or the rows) has values.

    `takes` holds the choices that not every kind has. It is drawn unasked from `least_settings` on, which counts the
    combinations of grid cell and scenario.
    """

    module: str
    column: str
    needs: str
    title: str
    takes: tuple[str, ...] = ("colour",)
    least_settings: int = 1


KINDS = {
    "vanishing": Kind("terms", "interaction_mean", "the error decomposition", "The interaction term"),
    "decomposition": Kind("terms", "interaction_mean", "the error decomposition", "The terms of the error", ()),
    "coverage": Kind("measures", "coverage", "confidence intervals", "Coverage", AGAINST_A_KEY),
    "causes": Kind("causes", "due_to_bias", "confidence intervals", "Where the coverage went", AGAINST_A_KEY),
    "power": Kind("measures", "power", "confidence intervals", "Power", AGAINST_A_KEY),
    "bias": Kind("measures", "bias", "estimates", "Bias", AGAINST_A_KEY),
    "sd": Kind("measures", "sd", "estimates from two or more replicates", "Standard deviation", AGAINST_A_KEY),
    "zipper": Kind("replicates", "coverage", "confidence intervals", "Ranked intervals"),
    "estimates": Kind("replicates", "bias", "estimates", "Estimates around the truth", AGAINST_A_KEY),
    "calibration": Kind("by_time", "score_by_time", "a regime's mean as an estimand", "Calibration by time"),
    "influence": Kind("terms", "influence_gap_mean", "empirical_influence: true", "Empirical and efficient influence"),
    "nested_loop": Kind("nested_loop", "bias", "estimates", "Every setting at once", ("colour", "measures"), 36),
}


def file_name(kind: str, format: str, is_selection: bool) -> str:
    return f"{kind}{'-selection' * is_selection}.{format}"
