import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn import metrics as reference

from orchestrator.report.intervals import Difference, corrected, estimate, paired
from ssel.evaluate import Evaluation
from ssel.metrics import METRICS


def sample(classes, present, unseen):
    """Rounded, so that scores tie. The last class is never predicted if there are more than two."""
    rng = np.random.default_rng(classes)
    labels = rng.choice(present, 300, p=special.softmax(np.arange(present) / 2))
    logits = (rng.normal(size=(300, classes)) + 1.5 * np.eye(classes)[labels]).round().astype(np.float32)
    logits[:, -1] -= 20 * (classes > 2)
    labels[:unseen] = -1
    return logits, labels


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize(("classes", "present", "unseen"), [(2, 2, 0), (5, 5, 0), (6, 3, 0), (4, 4, 20)])
def test_metrics_agree_with_scikit_learn(classes, present, unseen):
    logits, labels = sample(classes, present, unseen)
    answers, held = logits.argmax(axis=1), np.unique(labels)
    shares = special.softmax(logits.astype(float), axis=1)
    precision, recall, f1, _ = reference.precision_recall_fscore_support(
        labels, answers, labels=held, average="macro", zero_division=0
    )
    (rejected, alarms), _ = reference.multilabel_confusion_matrix(labels, answers, labels=held).transpose(
        1, 2, 0
    )
    confidence, is_right = shares.max(axis=1), answers == labels
    bins = stats.binned_statistic(confidence, [confidence, is_right], "sum", bins=15, range=(0, 1)).statistic
    expected = {
        "accuracy": reference.accuracy_score(labels, answers),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, answers),
        "precision": precision,
        "recall": recall,
        "specificity": np.mean(rejected / (rejected + alarms)),
        "f1": f1,
        "auroc": np.mean([reference.roc_auc_score(labels == own, shares[:, own]) for own in held[held >= 0]]),
        "calibration_error": np.abs(bins[0] - bins[1]).sum() / len(labels),
    }
    assert {name: metric(logits, labels) for name, metric in METRICS.items()} == pytest.approx(expected)


def test_a_domain_of_one_class_has_finite_metrics():
    logits = np.array([[1000.0, 0], [0, 1]], np.float32)
    scores = {name: metric(logits, np.zeros(2, int)) for name, metric in METRICS.items()}
    assert (scores["recall"], scores["auroc"]) == (0.5, 0.5) and np.isfinite([*scores.values()]).all()


@pytest.mark.parametrize("metric", METRICS)
def test_an_epoch_that_diverged_has_the_worst_score(metric):
    logits = torch.full((2, 2), torch.nan)
    assert Evaluation(torch.arange(2), logits, logits[:, None], logits).score(metric) == 0


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_intervals_agree_with_scipy_on_the_seeds_that_both_have(seeds):
    ours, theirs = np.random.default_rng(seeds).random((2, seeds))
    found = paired(dict(enumerate(ours)) | {99: 5.0}, dict(reversed([*enumerate(theirs)])) | {98: 0.0})
    expected = stats.ttest_rel(ours, theirs)
    assert (*found.interval, found.p_value) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )
    assert found.n == seeds and estimate(dict(enumerate(ours))).stderr == pytest.approx(stats.sem(ours))


def test_holms_correction_by_hand():
    tested = [Difference(1, 3, (0, 2), p_value) for p_value in (0.04, 0.01, 0.03)]
    found = corrected([*tested, Difference(1, 1)])
    assert [own.p_value for own in found] == pytest.approx([0.06, 0.03, 0.06, 1])
