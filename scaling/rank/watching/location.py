"""The line of code that a thread is on, for a job that has stopped stepping."""

import os
import sys
from pathlib import Path

PACKAGE = str(Path(__file__).parents[2])
STANDARD_LIBRARY = str(Path(os.__file__).parent)


def location_of(thread_id: int) -> str | None:
    """Return a thread's innermost line that is not ours and, if that is a library's, the user's line above it."""
    frame = sys._current_frames().get(thread_id)
    places: list[str] = []
    while frame is not None:
        file = frame.f_code.co_filename
        is_hook = file.startswith(PACKAGE) or file.endswith("_dynamo/eval_frame.py")
        is_library = "-packages/" in file or file.startswith((STANDARD_LIBRARY, "<"))
        if not is_hook and not (places and is_library):
            places.append(f"{frame.f_code.co_name} ({Path(file).name}:{frame.f_lineno})")
            if not is_library:
                break
        frame = frame.f_back
    return ", called from ".join(places) or None
