"""Time per replicate on one core against the peers, with the decomposition off.

Our time covers drawing the data and storing the rows; a peer is given its data.
"""

import common
import peers
import processes
from processes import DML
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import simstudy_tmle as st

FOREST = {"n_estimators": 100, "max_depth": 5, "min_samples_leaf": 2, "max_features": 10}


def with_glms():
    for n, p, target in ((200, 4, 100), (1000, 10, 25), (10_000, 20, 5)):
        study = processes.point(n, p, analysis=DML)
        common.report(
            f"aipw, GLMs, n={n}, p={p}",
            common.per_replicate(study),
            common.peer_seconds(study, peers.double_ml),
            "DoubleML",
            target,
        )


def with_forests():
    model = {"learner": "forest", "params": FOREST}
    study = processes.point(1000, 10, analysis=DML | {"outcome": model, "propensity": model})
    learners = RandomForestRegressor(**FOREST), RandomForestClassifier(**FOREST)
    theirs = common.peer_seconds(study, lambda frame: peers.double_ml(frame, *learners), 8)
    common.report("aipw, forests, n=1000, p=10", common.per_replicate(study, 6), theirs, "DoubleML", 3)
    scenarios = {
        "ours": {"outcome": model, "propensity": model},
        "theirs": {"outcome": learners[0], "propensity": learners[1]},
    }
    study["analysis"] = DML
    rows = st.run(
        study | {"scenarios": scenarios, "replicates": 6, "decomposition": {"size": 2048}}, progress=False
    ).replicates
    errors = rows.groupby("scenario")[["outcome_error", "propensity_error"]].mean()
    print(
        "  nuisance errors over scikit-learn's (limit 1.03):",
        (errors.loc["ours"] / errors.loc["theirs"]).round(3).to_dict(),
    )


def targeted():
    study = processes.point(1000, 4, estimators="tmle")
    if theirs := peers.r_tmle_seconds(st.sample(study)):
        common.report("tmle, GLMs, n=1000", common.per_replicate(study), theirs, "R tmle", 25)
    else:
        print("tmle against R: skipped, since Rscript or its package tmle is absent")
    reduced = {"reduced_outcome": "gn", "reduced_propensity": "Qn", "max_iter": 3, "tol": 0}
    study = processes.point(1000, 4, estimators="drtmle", analysis=reduced)
    theirs = common.peer_seconds(study, lambda frame: peers.cleverly_point(frame, "drtmle"))
    common.report("drtmle, GLMs, n=1000, 3 rounds", common.per_replicate(study), theirs, "cleverly", 10)


def over_time():
    study = processes.over_time(1000, 3)
    others = {"cleverly": peers.cleverly_over_time, "statsmodels": peers.statsmodels_over_time}
    seconds = {
        name: common.peer_seconds(study, lambda frame, peer=peer: peer(frame, 3)) for name, peer in others.items()
    }
    fastest = min(seconds, key=seconds.get)
    common.report("tmle, 3 times, 2 regimes, n=1000", common.per_replicate(study), seconds[fastest], fastest, 15)


def main():
    for part in (with_glms, targeted, over_time, with_forests):
        part()


if __name__ == "__main__":
    main()
