"""The self-contained HTML report of an evaluation."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from html import escape

from framework.metrics.error_rate import METRIC_NAMES, ErrorCounts, Evaluation, ScoredUtterance, add_up, align_units

WORST_UTTERANCES = 50
COMMONEST_CONFUSIONS = 25

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem }
table { border-collapse: collapse }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #8884; text-align: right }
th:first-child, td:first-child, .words td:nth-child(2), .words th:nth-child(2) { text-align: left }
td:first-child { overflow-wrap: anywhere }
article { border-top: 1px solid #8884; padding: .5rem 0 }
.pair { display: inline-grid; margin: .15rem 0; padding: 0 .25rem; text-align: center; border-radius: 4px }
.char .pair, .mixed .pair { padding: 0 .05rem }
.substitution { background: #e6a10040 } .deletion { background: #e0303040 } .insertion { background: #2080e040 }
.substitution, .deletion, .insertion { font-weight: 600 }
small { opacity: .75 }
"""


def html_report(evaluation: Evaluation, speakers: Mapping[str, str]) -> str:
    metric, total = METRIC_NAMES[evaluation.unit], evaluation.total
    columns = [metric, "Substitutions", "Deletions", "Insertions", "Reference length"]
    sections = [
        f"<h1>{metric} {total.error_rate:.2%}</h1>",
        _table(["Utterances", *columns], [[len(evaluation.utterances), *_count_cells(total)]]),
    ]
    if evaluation.missing:
        sections.append(f"<p>{len(evaluation.missing)} utterances had no hypothesis and count as deletions.</p>")
    sections += ["<h2>Commonest confusions</h2>", _confusions(evaluation.utterances)]
    sections.append("<h2>Error rate by speaker</h2>")
    by_speaker = defaultdict(list)
    for utterance in evaluation.utterances:
        speaker = speakers.get(utterance.id, utterance.id)
        by_speaker["(unknown)" if speaker == utterance.id else speaker].append(utterance.counts)
    totals = sorted(((name, add_up(counts)) for name, counts in by_speaker.items()), key=lambda row: -row[1].error_rate)
    sections.append(_table(["Speaker", *columns], [[name, *_count_cells(counts)] for name, counts in totals]))
    sections += ["<h2>Worst utterances</h2>", _worst(evaluation)]
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{metric} report</title><style>{_STYLE}</style>\n<body class="{evaluation.unit}">\n'
        + "\n".join(sections)
        + "\n</body></html>\n"
    )


def _count_cells(counts: ErrorCounts) -> list[object]:
    return [f"{counts.error_rate:.2%}", *counts]


def _table(header: list[str], rows: Iterable[Iterable[object]], css_class: str = "") -> str:
    head = "".join(f"<th>{name}</th>" for name in header)
    body = "".join("<tr>" + "".join(f"<td>{escape(str(cell))}</td>" for cell in row) + "</tr>\n" for row in rows)
    return f'<table class="{css_class}"><tr>{head}</tr>\n{body}</table>'


def _shown(unit: str | None) -> str:
    return "∅" if unit is None else unit.replace(" ", "␣")


def _confusions(utterances: list[ScoredUtterance]) -> str:
    pairs = Counter(pair for u in utterances for pair in align_units(u.reference, u.hypothesis) if pair[0] != pair[1])
    rows = [[_shown(said), _shown(heard), count] for (said, heard), count in pairs.most_common(COMMONEST_CONFUSIONS)]
    return _table(["Reference", "Hypothesis", "Count"], rows, "words") if rows else "<p>None.</p>"


def _worst(evaluation: Evaluation) -> str:
    wrong = [utterance for utterance in evaluation.utterances if utterance.counts.errors]
    wrong.sort(key=lambda utterance: (-utterance.counts.errors, -utterance.counts.error_rate))
    articles = ["<p>The reference is above the hypothesis; ∅ marks a deletion or an insertion.</p>"]
    for utterance in wrong[:WORST_UTTERANCES]:
        pairs = "".join(_pair(*pair) for pair in align_units(utterance.reference, utterance.hypothesis))
        errors = f"{utterance.counts.errors} wrong of {utterance.counts.reference_length}"
        articles.append(
            f'<article><small>{escape(utterance.id)} · {errors}</small><div dir="auto">{pairs}</div></article>'
        )
    return "\n".join(articles) if wrong else "<p>None.</p>"


def _pair(said: str | None, heard: str | None) -> str:
    kind = (
        "correct" if said == heard else "insertion" if said is None else "deletion" if heard is None else "substitution"
    )
    cells = "".join(f"<span>{escape(_shown(unit))}</span>" for unit in (said, heard))
    return f'<span class="pair {kind}" title="{kind}">{cells}</span>'
