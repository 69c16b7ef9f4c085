"""Each method's difference from the baseline."""

from orchestrator.report.figures.canvas import INK, MUTED, Chart, chart, list_inches, name_along_y, panel
from orchestrator.report.study import Study
from orchestrator.report.verdict import reading
from orchestrator.wording import shortened

TONES = {"better": "#0b7a53", "worse": "#b42318"}


def differences(study: Study) -> Chart | None:
    if not study.differences:
        return None
    label = f"Points above {shortened(str(study.baseline))}"
    axes = panel(x=label, inches=list_inches(len(study.differences), 3.8))
    axes.axvline(0, color=INK, linewidth=0.9)
    for place, (row, gap) in enumerate(study.differences.items()):
        tone, base = TONES.get(reading(gap)[0], MUTED), study.baseline.by_seed
        seeds = [100 * (own - base[seed]) for seed, own in row.by_seed.items() if seed in base]
        axes.plot(seeds, [place + 0.28] * len(seeds), "|", color=tone, alpha=0.6)
        if gap.interval:
            axes.plot([100 * end for end in gap.interval], [place] * 2, color=tone, linewidth=2)
        axes.plot(100 * gap.mean, place, "o", color=tone, markersize=6)
    name_along_y(axes, list(map(str, study.differences)))
    return chart(axes, study, "differences")
