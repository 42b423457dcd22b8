"""The task and the tool that the Python examples share: a book that is far too long to fit."""

import os
from itertools import count

MODEL = os.environ.get("MODEL", "sim")
TASK = "Call read_page until a page ends with DONE, then say how the story went."
PAGES = 60

_numbers = count(1)


def read_page() -> str:
    """Returns the next page of the book."""
    number = next(_numbers)
    lines = (f"On day {number}, at hour {hour}, it was still raining." for hour in range(60))
    return " ".join(lines) + (" DONE" if number >= PAGES else "")
