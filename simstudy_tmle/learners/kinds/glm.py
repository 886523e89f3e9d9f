"""Unpenalised GLMs. Their solver is in `learners.glm`."""

from __future__ import annotations

from typing import Annotated, Literal

from simstudy_tmle.core.errors import InputError
from simstudy_tmle.core.settings import Lower, Section
from simstudy_tmle.learners.glm.fit import Glm
from simstudy_tmle.learners.registry import LEARNERS, SIGNED, Learner, Params, Response

Link = Literal["identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt"]

# Each family's links, the canonical one first.
LINKS = {
    "gaussian": ("identity", "log", "inverse"),
    "binomial": ("logit", "probit", "cloglog", "log", "identity"),
    "poisson": ("log", "identity", "sqrt"),
    "gamma": ("inverse", "log", "identity"),
}


class GlmParams(Section):
    family: Annotated[Literal["gaussian", "binomial", "poisson", "gamma"] | None, Lower] = None
    link: Annotated[Link | None, Lower] = None


def _complete(params: Params, response: Response) -> Params:
    """The family follows the link or else the response, and the link is the family's canonical one."""
    family, link = params["family"], params["link"]
    if family is None:
        family = "binomial" if response.is_probability or link in ("logit", "probit", "cloglog") else "gaussian"
    if link and link not in LINKS[family]:
        raise InputError(f"the {family} family takes the links {', '.join(LINKS[family])}, not {link}")
    if response.name == "signed" and family != "gaussian":
        raise InputError(f"the {family} family cannot fit a {SIGNED}")
    if response.name != "outcome" and not response.is_probability and family == "binomial":
        raise InputError(f"the binomial family cannot fit a continuous {response.name}")
    return {"family": family, "link": link or LINKS[family][0]}


LEARNERS.register(
    "glm", Learner(Glm, GlmParams, _complete, is_batched=True, is_parametric=True, takes_weights=True), reserved=True
)
