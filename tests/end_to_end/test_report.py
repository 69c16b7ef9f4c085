"""The report and the dashboard of real runs."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from safetensors.numpy import load_file
from sklearn.metrics import f1_score

import orchestrator
from orchestrator.cluster import ray_runtime
from orchestrator.state.records import RunFolder
from orchestrator.tracking.dashboard import workspace
from orchestrator.tracking.wandb_runs import result_key
from tests.end_to_end.commands import TINY, read_csv, results, ssel
from tests.end_to_end.test_wandb import offline_history, offline_records
from tests.end_to_end.wandb_server import Handler, wandb_server
from tests.orchestration.records import grid_of, made_up_run
from tests.report.pages import read_page, table_rows
from tests.samples import write_dataset


def test_a_run_ends_with_a_report_of_its_results(finished_run):
    out, page = finished_run.out, read_page(finished_run.out)
    assert f"Report: {out / 'report.html'}" in finished_run.stdout
    summary = read_csv(out / "summary.csv").query("dataset == 'hard'")
    shown = {row[0]: row[1:5] for row in table_rows(page.select_one("#result-2 table"))}
    for method, rows in summary.groupby("method"):
        assert shown[method] == [
            f"{100 * own.mean:.1f} ± {100 * own.stderr:.1f}" for own in rows.itertuples()
        ]
    assert f"ssel run {finished_run.experiment}" in page.text and "no source has only_here" in page.text
    assert page.select(".mistakes img")

    metrics = read_csv(out / "metrics.csv").merge(results(out))
    assert len(metrics) == 24 and metrics.accuracy.equals(metrics.test_acc)
    last = metrics.iloc[-1]
    stored = load_file(out / "trials" / last.trial / "outputs.safetensors")
    answers = stored["test/c/logits"].argmax(axis=1)
    assert last.f1 == pytest.approx(f1_score(stored["test/c/labels"], answers, average="macro"))


def test_every_key_of_the_dashboard_is_in_an_offline_run(finished_run):
    grid = grid_of(RunFolder(finished_run.out))
    view = workspace(grid, "team")
    logged, ids = {"Step"}, set()
    trials = [own for own in grid.trials() if own.bracket.seed == 0 and own.bracket.method == "ssel"]
    with ThreadPoolExecutor(len(trials)) as pool:
        read_back = pool.map(lambda trial: offline_records(finished_run.out, trial.id), trials)
    for trial, records in zip(trials, read_back, strict=True):
        run = next(own["run"] for own in records if own["type"] == "run")
        config = run["config"]["update"]
        summary = {
            key: value
            for own in records
            if own["type"] == "summary"
            for key, value in own["summary"]["update"].items()
        }
        ids.add(run["run_id"])
        logged |= {
            key
            for own in [*offline_history(records), summary]
            for key, value in own.items()
            if value is not None
        }
        logged |= {f"config:{key}" for key in config} | {f"summary:{key}" for key in summary}
        logged |= {"Group"} if run["run_group"] else set()
        score = summary[result_key(trial.bracket, trial.bracket.target)]
        assert score == (
            trial.record.scores[trial.bracket.target].test_acc if trial.verdict.selected else None
        )

    named = {column.removesuffix(".value") for column in view.runset_settings.pinned_columns} - {
        "run:displayName"
    }
    for panel in (own for section in view.sections for own in section.panels if hasattr(own, "groupby")):
        named |= set(panel.metrics if hasattr(panel, "metrics") else [panel.x, *panel.y])
        named.add("config:" * (type(panel.groupby).__name__ == "Config") + panel.groupby.name)
    assert {"weights/hard/c/vote_weight_3", "held_out/easy/a", "progress/pruned"} <= named <= logged
    assert all(own in str(view.runset_settings.filters) for own in ids)


@pytest.mark.long
def test_the_dashboard_is_created_once_and_then_updated(tmp_path, monkeypatch):
    views, usual = {}, Handler.graphql

    def graphql(self, request):
        given = request.get("variables") or {}
        if "upsertView" in request["query"]:
            views[given["name"]] = given | {"id": given["name"]}
            return {"upsertView": {"view": views[given["name"]]}}
        if "allViews" in request["query"]:
            found = [{"node": own} for name, own in views.items() if name == given["viewName"]]
            return {"project": {"allViews": {"edges": found}}}
        return usual(self, request)

    monkeypatch.setattr(Handler, "graphql", graphql)
    made_up_run(tmp_path, targets=["a"])
    assert "a: vote weights" in ssel("dashboard", tmp_path, "--dry-run").stdout
    assert "wandb login" in ssel("dashboard", tmp_path, expect=2).stderr
    with wandb_server() as (_, login):
        first = ssel("dashboard", tmp_path, **login).stdout
        made_up_run(tmp_path, targets=["a", "b"])
        assert ssel("dashboard", tmp_path, **login).stdout == first and "/team/ssel?nw=" in first
        (view,) = views.values()
        spec = json.loads(view["spec"])["section"]
        assert "weights/set/b/vote_weight_2" in str(spec["panelBankConfig"]) and "1-1-0-uid" in str(
            spec["runSets"]
        )
        views.clear()
        assert ssel("dashboard", tmp_path, **login).stdout != first and len(views) == 1


@pytest.mark.long
def test_other_protocols_and_a_bucket_have_reports_too(tmp_path, bucket):
    usual = TINY | {
        "datasets": [str(write_dataset(tmp_path / "data"))],
        "methods": ["erm", "ssel"],
        "wandb": False,
        "report": True,
    }
    protocols = {
        "each": (
            {"sources": "each", "methods": ["fuzzy_wmmd", "ssel"]},
            ["a → b", "fuzzy_wmmd *", "Loss weights"],
        ),
        "none": (
            {"targets": "none"},
            ["No domain was held out", "source-validation accuracy", "Vote weights"],
        ),
        "inner": (
            {"selection": "leave_one_out", "targets": "c"},
            ["Selected on leave-one", "what selection read"],
        ),
        "oracle": ({"selection": "oracle", "targets": "c"}, ["ssel †", "has read target labels"]),
    }
    with ray_runtime.connected(None, None):
        for name, (settings, said) in protocols.items():
            orchestrator.run(usual | settings, out=tmp_path / name)
            text = read_page(tmp_path / name).text
            assert [own for own in said if own not in text] == [] and "left out here" not in text

    for file in filter(Path.is_file, (tmp_path / "oracle").rglob("*")):
        (bucket / str(file.relative_to(tmp_path))).write_bytes(file.read_bytes())
    ssel("report", bucket / "oracle")
    assert read_page(bucket / "oracle").main == read_page(tmp_path / "oracle").main
    ssel("report", *(tmp_path / name for name in protocols), "--out", tmp_path / "all")
    page = read_page(tmp_path / "all")
    assert len(page.select(".verdict")) == 3 and "inner: erm" in page.text and "oracle: erm †" in page.text
