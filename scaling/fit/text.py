"""A fit as text."""

from scaling.analysis.remarks import texts_of
from scaling.analysis.units import size
from scaling.fit.rows import Fit, FitRow
from scaling.report.sections import Section
from scaling.report.tables import UNKNOWN, known_columns, ranks_name


def fit_sections(fit: Fit) -> list[Section]:
    sizes = {"State": "state_bytes", "Activations": "activation_bytes", "Peak": "peak_bytes", "Needed": "needed_bytes"}
    parameters = [_parameters(row) for row in fit.rows]
    is_one_model = len(set(parameters)) == 1
    columns = {
        "Strategy": [row.label for row in fit.rows],
        "Parameters": [UNKNOWN] * len(fit.rows) if is_one_model else parameters,
        ranks_name(fit.device): [str(row.gpus) for row in fit.rows],
        "Batch": [str(row.batch_size) for row in fit.rows],
        **{title: [size(getattr(row, name)) for row in fit.rows] for title, name in sizes.items()},
        "Fits": [{True: "yes", False: "no", None: UNKNOWN}[row.fits] for row in fit.rows],
    }
    about = f"in {' or '.join(dict.fromkeys(row.precision for row in fit.rows))}"
    if is_one_model:
        about = f"{_parameters(fit.rows[0], ' parameters')}, {about}"
    table = known_columns(columns, 1)
    return [Section(fit.model, about, [table], notes=texts_of(fit.notes)), Section(fit.message.text())]


def _parameters(row: FitRow, noun: str = "") -> str:
    text = f"{row.total_parameters:,}{noun}"
    if row.parameters < row.total_parameters:
        text += f" ({row.parameters:,} trainable)"
    return text
