"""The text of a remark, for `tune/trials.py`."""

from scaling.analysis.remarks import Remark


def text_of(remark: Remark) -> str:
    return remark.text()
