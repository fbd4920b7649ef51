"""Starts the `serrate` command, which a wheel holds beside the library."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores these, and a program that replaces it would too.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("serrate"), ["serrate", *sys.argv[1:]])
