"""The parts of `make check-gpu`, and the fit of the cost model to its report."""

import json
import sys
from dataclasses import asdict, replace
from itertools import islice

import numpy as np
import pytest
from tools import ROOT

sys.path.append(str(ROOT / "benchmarks"))

import check_gpu
import fit_gpu
import survey
from check_gpu import Part

from orthotope.analysis.gpu import costs
from orthotope.analysis.hardware import Gpu


def python(name, code, seconds=60):
    return Part(name, seconds, [sys.executable, "-c", code, check_gpu.DATA])


def test_the_rounds_fit_in_nine_minutes():
    assert sum(max(part.seconds for part in each) for each in check_gpu.rounds(False)) < 530


@pytest.mark.parametrize(("part", "outcome"), [
    (python("other", "pass"), "passed"),
    (python("other", "raise SystemExit(1)"), "failed"),
    (python("other", "import time; time.sleep(99)", 0.5), "did not end in 0.5 s"),
    (Part("other", 1, ["no-such-tool"]), "could not run, as no-such-tool is not on PATH"),
])  # fmt: skip
def test_one_report_holds_every_part_and_any_part_can_fail_it(tmp_path, part, outcome):
    last = python("last", "import sys; print('said'); open(sys.argv[1], 'w').write('[1]')")
    has_passed = check_gpu.check([[part], [last]], tmp_path / "report.json", about="a device")
    report = json.loads((tmp_path / "report.json").read_text())
    assert has_passed == (outcome == "passed") and report["other"]["outcome"] == outcome
    assert (report["last"]["output"], report["last"]["data"]) == ("said\n", [1])


def test_the_survey_times_a_schedule_and_checks_its_result(cuda, monkeypatch):
    case = survey.Case("life", (64, 64), False, {"block": (1, 32), "steps_per_pass": 2})
    monkeypatch.setitem(survey.WORKLOADS, "life", replace(survey.WORKLOADS["life"], small=(64, 64)))
    survey._ends.cache_clear()
    found = survey.measure(case)
    assert found["is_right"] and found["seconds"] > 0 and found["plan"].startswith("2 step(s)")
    monkeypatch.setattr(survey, "STEPS", survey.STEPS - 1)
    assert not survey.measure(case)["is_right"]
    survey._ends.cache_clear()


def test_the_fit_finds_the_constants_of_a_device_that_follows_the_model(tmp_path, capsys):
    gpu, truth = Gpu(), costs.FITTED._replace(best_rate=0.6, load=20, dependent=9)
    timings = []
    for case in islice(survey.cases(small=False), 70):
        plan = fit_gpu.planned(case, gpu)
        seconds = model(truth) if (model := fit_gpu.model_of(plan, gpu)) else 1
        timings.append(
            case._asdict() | {"plan": survey.described(plan), "seconds": seconds, "is_right": True}
        )
    timings[0] |= {"is_right": False, "seconds": 1e-9}
    timings[1] |= {"plan": "that of other code", "seconds": 1e-9}
    report, target = tmp_path / "report.json", tmp_path / "costs.json"
    report.write_text(json.dumps({"survey": {"data": {"gpu": asdict(gpu), "timings": timings}}}))
    fit_gpu.main([str(report), "--to", str(target)])
    found = costs.Costs(**json.loads(target.read_text())["costs"])
    assert np.isclose(found.best_rate, truth.best_rate, rtol=0.1)
    assert found.load > 1.5 * costs.FITTED.load and found.dependent > 1.3 * costs.FITTED.dependent

    report.write_text(json.dumps({"survey": {"outcome": "not run"}}))
    with pytest.raises(SystemExit):
        fit_gpu.main([str(report), "--to", str(target)])
    assert "has no timings" in capsys.readouterr().err
