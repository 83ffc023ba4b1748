"""The scaling section of an application for compute time, in the applicant's voice and for a reviewer.

It gives no advice, and names no flag, command or folder.
"""

from scaling.report.application.document import FIGURES, application_sections, sections_for_kinds

__all__ = ["FIGURES", "application_sections", "sections_for_kinds"]
