"""The kinds of figure, and the files that they may be in."""

from dataclasses import dataclass

FORMATS = ("png", "pdf", "svg")


@dataclass(frozen=True)
class Kind:
    """It is drawn by the function of its name in `module`, if `column` (of the summary or the rows) has values."""

    module: str
    column: str
    needs: str
    title: str


KINDS = {
    "vanishing": Kind("terms", "interaction_mean", "the error decomposition", "The interaction term"),
    "decomposition": Kind("terms", "interaction_mean", "the error decomposition", "The terms of the error"),
    "coverage": Kind("measures", "coverage", "confidence intervals", "Coverage"),
    "causes": Kind("causes", "due_to_bias", "confidence intervals", "Where the coverage went"),
    "power": Kind("measures", "power", "confidence intervals", "Power"),
    "bias": Kind("measures", "bias", "estimates", "Bias"),
    "sd": Kind("measures", "sd", "estimates from two or more replicates", "Standard deviation"),
    "zipper": Kind("replicates", "coverage", "confidence intervals", "Ranked intervals"),
    "estimates": Kind("replicates", "bias", "estimates", "Estimates around the truth"),
    "calibration": Kind("by_time", "score_by_time", "a regime's mean as an estimand", "Calibration by time"),
    "influence": Kind("terms", "influence_gap_mean", "empirical_influence: true", "Empirical and efficient influence"),
}


def file_name(kind: str, format: str, is_selection: bool) -> str:
    return f"{kind}{'-selection' * is_selection}.{format}"
