"""The shape of a study file: its keys and their kinds of value. It is also the JSON Schema for editors."""

from __future__ import annotations

from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model, model_validator

from simstudy_tmle.core.settings import Flag, Lower, Section, lower
from simstudy_tmle.estimands.registry import ESTIMANDS
from simstudy_tmle.estimation.registry import METHODS
from simstudy_tmle.learners.registry import LEARNERS
from simstudy_tmle.model.settings import Choice, Setting

# Keys that hold a bare value, and that a file cannot write.
INTERNAL = ("written", "enabled")


def _text(value: Any) -> Any:
    """True and false are no numbers here: `folds: true` would mean no cross-fitting."""
    return repr(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _rule(value: Any) -> Any:
    return _text(int(value) if isinstance(value, bool) else value)


def _or_empty(value: Any) -> Any:
    """A section whose entries are all commented out."""
    return {} if value is None else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_mapping(key: str, kind: Any) -> BeforeValidator:
    """Accept a bare value for a mapping with one key."""

    def convert(value: Any) -> Any:
        if isinstance(value, dict) and key in INTERNAL and key in value:
            raise ValueError(f"unknown key '{key}'")
        return value if isinstance(value, dict | list | None) else {key: value}

    return BeforeValidator(convert, json_schema_input_type=kind)


def _optional(kind: Any) -> BeforeValidator:
    return BeforeValidator(_or_empty, json_schema_input_type=kind | None)


def _one_or_more(kind: Any) -> BeforeValidator:
    return BeforeValidator(_listed, json_schema_input_type=list[kind] | kind)


Text = Annotated[str, BeforeValidator(_text, json_schema_input_type=str | float)]
Texts = Annotated[list[Text], _one_or_more(Text)]
Rule = Annotated[str, BeforeValidator(_rule, json_schema_input_type=str | float | bool)]
Rules = Annotated[list[Rule], _one_or_more(Rule)]
Entries = Annotated[dict[str, Any], _optional(dict[str, Any])]


class ModelSpec(Section):
    """A learner with its features, or a known function."""

    written: Any = Field(default=None, json_schema_extra={"readOnly": True})
    learner: Any = None
    features: Text = Field(default="", description="A formula; by default the main terms of the past")
    params: Entries = Field(default={}, description="Text that starts with = is an expression")
    library: list[Annotated[ModelSpec, _as_mapping("written", Any)]] = Field(
        default=[], description="The models that a learner combines"
    )
    known: Text = Field(default="", description="A fixed expression")

    @model_validator(mode="before")
    @classmethod
    def _library_among_params(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(params := data.get("params"), dict) and "library" in params:
            others = {name: value for name, value in params.items() if name != "library"}
            return {"library": params["library"], **data, "params": others}
        return data


OneModel = Annotated[ModelSpec, _as_mapping("written", ModelSpec | str | float)]
Models = Annotated[list[OneModel], _one_or_more(OneModel)]


MODEL_DESCRIPTIONS = {
    "outcome": "The outcome model, or one for each time",
    "propensity": "The treatment model, or one for each time",
    "censoring": "The censoring model, or one for each time",
    "participation": "The model of being in the trial",
    "instrument": "The model of the instrument",
}


def declared_settings() -> dict[str, Setting[Any]]:
    """Every setting of the methods and the estimands, by name."""
    owners: list[Any] = [*METHODS.built_in.values(), *ESTIMANDS.values()]
    return {setting.name: setting for owner in owners for setting in owner.settings}


def _field(setting: Setting[Any]) -> tuple[Any, Any]:
    """The default is for editors alone: only what was written is ever read from a section."""
    kind: Any = {"text": Text, "texts": Texts, "switch": Flag, "model": Models}.get(setting.form)
    if isinstance(setting, Choice):
        kind = Annotated[Literal[setting.choices], Lower]
    return kind, Field(default=setting.default, description=setting.description)


SETTINGS = declared_settings()
MODEL_KEYS = (*MODEL_DESCRIPTIONS, *(name for name, setting in SETTINGS.items() if setting.form == "model"))
_FIELDS: dict[str, Any] = {
    key: (Models, Field(default=[], description=text)) for key, text in MODEL_DESCRIPTIONS.items()
}
_FIELDS |= {name: _field(setting) for name, setting in SETTINGS.items()}
_Declared: Any = create_model("Declared", __base__=Section, **_FIELDS)


class Settings(_Declared):
    """How a data set is analysed. A number may be an expression of n and the parameters."""

    params: Entries = Field(default={}, description="Arguments of a plugin estimator")


class EstimatorSpec(Settings):
    method: Text = Field(default="", description=f"{', '.join(METHODS.built_in)} or a plugin's name")


class EstimandSpec(Section):
    value: Text
    null: Text = Field(default="", description="The value that power tests; by default 0, or 1 for a bare ratio")


class DataSpec(Section):
    """A file whose rows are drawn with replacement."""

    file: Text = Field(default="", description="A .csv, .parquet or .dta file in or under the study file's folder")
    columns: Texts = Field(min_length=1, description="The columns that become the first variables")
    missing: Annotated[Literal["error", "drop", "fill"], Lower] = "error"
    separator: str = Field(default=",", description="Between the cells of a .csv file; one character, or tab")
    decimal: str = Field(default=".", description="The decimal mark of a .csv file")


class Dgp(Section):
    """The data-generating process."""

    parameters: Entries = Field(default={}, description="Numbers, lists, matrices or expressions")
    variables: dict[str, Any] = Field(min_length=1, description="Expressions in time order, and 'for' blocks")
    data: DataSpec | None = None
    keep: Text = Field(default="", description="Rows are drawn until n meet this condition")
    variants: Annotated[dict[str, Entries], _optional(dict[str, Entries])] = Field(
        default={}, description="Named replacements of some variables"
    )


class RolesSpec(Section):
    treatment: Texts = []
    outcome: Texts = []
    censoring: Texts = []
    covariates: Texts = Field(default=[], description="What default models and '.' may use")
    instrument: Texts = Field(default=[], description="A binary instrument, before the treatment")
    participation: Texts = Field(default=[], description="1 for the rows in the trial")
    cluster: Texts = Field(default=[], description="What the rows of one cluster share")
    strata: Texts = Field(default=[], description="The strata within which the treatment was allocated")
    hidden: Texts = Field(default=[], description="Variables withheld from estimators")


class DecompositionSpec(Section):
    enabled: Flag = True
    population: Annotated[Literal["quadrature", "sample"], Lower] = "quadrature"
    size: Text = ""


def _by_label(value: Any) -> Any:
    """A list stands for the mapping whose labels are its entries."""
    if isinstance(value, dict):
        return value
    entries = [_text(entry) for entry in _listed(value)]
    if not all(isinstance(entry, str) for entry in entries):
        raise ValueError("write a list of names, or a mapping from label to entry")
    if repeated := [entry for entry, count in Counter(entries).items() if count > 1]:
        raise ValueError(f"'{repeated[0]}' is listed twice")
    return {entry: entry for entry in entries}


def _by_method(value: Any) -> Any:
    return _by_label(value if isinstance(value, dict) else [lower(entry) for entry in _listed(value)])


Wanted = Annotated[EstimandSpec, _as_mapping("value", EstimandSpec | str | float)]
Scenario = Annotated[Settings, _optional(Settings)]
Estimator = Annotated[EstimatorSpec, _as_mapping("method", EstimatorSpec | str), _optional(EstimatorSpec | str)]
Grid = dict[str, Annotated[list[Any], Field(min_length=1), _one_or_more(Any)]]


class QuestionSpec(Section):
    """What is estimated and how: the keys that a study file shares with `estimate`."""

    seed: Text = "1"
    roles: Annotated[RolesSpec, _optional(RolesSpec)] = Field(default_factory=RolesSpec)
    regimes: Annotated[dict[str, Rules], _optional(dict[str, Rules])] = Field(
        default={}, description="A constant, a list by time, a rule or a distribution"
    )
    estimands: Annotated[
        dict[str, Wanted], BeforeValidator(_by_label, json_schema_input_type=list[Text] | dict[str, Wanted] | Text)
    ] = Field(default={"ate": "ate"}, min_length=1, validate_default=True)
    analysis: Scenario = Field(default_factory=Settings)
    scenarios: Annotated[dict[str, Scenario], _optional(dict[str, Scenario])] = {}
    estimators: Annotated[
        dict[str, Estimator], BeforeValidator(_by_method, json_schema_input_type=list[str] | dict[str, Estimator] | str)
    ] = Field(default={}, min_length=1)


class ReplicatesSpec(Section):
    """As many replicates in each cell as some Monte Carlo errors need."""

    written: Text = ""
    until: dict[str, Text] = Field(default={}, description="The Monte Carlo error to reach, by measure")
    max: Text = Field(default="50000", description="The most replicates of a cell")
    pilot: Text = Field(default="200", description="The replicates from which the counts are set")


class StudySpec(QuestionSpec):
    """A simulation study of causal estimators."""

    name: Text = ""
    title: Text = ""
    replicates: Annotated[ReplicatesSpec, _as_mapping("written", ReplicatesSpec | str | float)]
    dgp: Dgp
    grid: Annotated[list[Grid], Field(min_length=1), _one_or_more(Grid)] = Field(
        description="n, any parameter and variant, crossed; a list of grids is their union"
    )
    decomposition: Annotated[DecompositionSpec, _as_mapping("enabled", DecompositionSpec | bool)] = Field(
        default_factory=DecompositionSpec
    )
    empirical_influence: Flag = False
    labels: Annotated[dict[str, Text], _optional(dict[str, Text])] = Field(
        default={}, description="The text that tables and figures show for a name"
    )


def json_schema() -> dict[str, Any]:
    schema = StudySpec.model_json_schema()
    del schema["$defs"]["ModelSpec"]["properties"]["written"]
    schema["$defs"]["ModelSpec"]["properties"]["learner"]["description"] = f"{', '.join(LEARNERS)} or sklearn.*"
    del schema["$defs"]["ReplicatesSpec"]["properties"]["written"]
    del schema["$defs"]["DecompositionSpec"]["properties"]["enabled"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "simstudy_tmle study"}
