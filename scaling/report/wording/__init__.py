"""The words for each finding and note. `templates.py` fills them in, and says what the brackets and formats mean."""

from scaling.report.wording import comparisons, convergence, curves, findings, fitting, plans, tables, tuning

WORDS = {
    **comparisons.WORDS,
    **convergence.WORDS,
    **curves.WORDS,
    **findings.WORDS,
    **fitting.WORDS,
    **plans.WORDS,
    **tables.WORDS,
    **tuning.WORDS,
}
