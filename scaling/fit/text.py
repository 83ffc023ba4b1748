"""The result of `fit` as text: a table of the rows, the notes, and the verdict."""

from scaling.analysis.remarks import texts_of
from scaling.analysis.units import size
from scaling.fit.rows import Fit, FitRow
from scaling.report.sections import Section
from scaling.report.tables import UNKNOWN, known_columns, ranks_name

FITS_WORDS = {True: "yes", False: "no", None: UNKNOWN}


def fit_sections(fit: Fit) -> list[Section]:
    """Return the table of each row's memory with its notes, and then the verdict.

    The number of parameters stands above the table if all rows have the same, and otherwise in a column.
    """
    rows = fit.rows
    precisions = dict.fromkeys(row.precision for row in rows)  # Each once, in order.
    description = f"in {' or '.join(precisions)}"
    parameters = [_parameter_count(row) for row in rows]
    if len(set(parameters)) == 1:
        description = f"{_parameter_count(rows[0], suffix=' parameters')}, {description}"
        parameters = [UNKNOWN] * len(rows)  # The table leaves out a column in which nothing is known.
    columns = {
        "Strategy": [row.label for row in rows],
        "Parameters": parameters,
        ranks_name(fit.device): [str(row.gpus) for row in rows],
        "Batch": [str(row.batch_size) for row in rows],
        "State": [size(row.state_bytes) for row in rows],
        "Activations": [size(row.activation_bytes) for row in rows],
        "Peak": [("at most " if row.upper_bound else "") + size(row.peak_bytes) for row in rows],
        "Needed": [size(row.needed_bytes) for row in rows],
        "Fits": [FITS_WORDS[row.fits] for row in rows],
    }
    table = known_columns(columns, text_columns=1)
    return [Section(fit.model, description, [table], notes=texts_of(fit.notes)), Section(fit.message.text())]


def _parameter_count(row: FitRow, suffix: str = "") -> str:
    """Return the number of all parameters and then `suffix`, with the trainable ones in brackets if some are frozen."""
    text = f"{row.total_parameters:,}{suffix}"
    if row.parameters < row.total_parameters:
        text += f" ({row.parameters:,} trainable)"
    return text
