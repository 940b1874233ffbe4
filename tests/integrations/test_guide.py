"""The guide's recipes run, and do what they say. Needs the integrations extra."""

import json

import numpy as np
import pytest
import sklearn

from tests.test_docs import ROOT, run_page


@pytest.mark.filterwarnings("ignore:::mlflow", "ignore:.*type hint:UserWarning")
def test_the_recipes(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    names = run_page(ROOT / "docs" / "guide.md", capsys)
    is_wrong = names["booster"].predict(names["X_new"]) != names["y_new"]
    assert names["total"].mean() == pytest.approx(is_wrong.mean(), abs=0.01)
    X_new, y_new = names["X_new"], names["y_new"]
    assert names["from_function"].predict_uncertainty(X_new).total.mean() == pytest.approx(
        1 - names["native"].score(X_new, y_new), abs=0.01
    )
    error = 1 - names["network"].score(X_new, y_new)
    assert names["from_logits"].total.mean() == pytest.approx(error, abs=0.01)
    direct = names["promised"].decide(names["new"][:1]).to_frame().iloc[0].to_dict()
    assert json.loads(json.dumps(names["answer"])) == pytest.approx(direct)
    [requirements] = tmp_path.rglob("requirements.txt")
    assert f"scikit-learn=={sklearn.__version__}" in requirements.read_text().split()
    assert all(part.recall[0] > 0.88 for part in names["report"].segments.values())
    assert names["report"].overall_coverage > 0.5
    assert names["scores"][1] > 0.95 > names["scores"][0]
    truth = names["digits"][2::3]
    assert names["sets"][np.arange(len(truth)), truth, 0].mean() > 0.92
