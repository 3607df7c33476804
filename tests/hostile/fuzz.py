"""Runs the fuzzer's targets. ``test_fuzz.py`` starts it, since Numba reads NUMBA_BOUNDSCHECK only at import."""

import faulthandler
import itertools
import sys
import time
import traceback
import warnings
from collections import Counter
from random import Random

import click
import numba

from flowsight.capture.errors import InputError
from flowsight.service.parcels import ParcelError

from .targets import TARGETS

HANG_SECONDS = 240  # for one input, which may be the one that compiles


def run(target, seed, cases, seconds):
    """Input number n of a seed is always the same, so a fault can be had again."""
    attempt, counts, faults = target(), Counter(accepted=0, refused=0, faults=0), set()
    for number in itertools.count():
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            attempt(Random(f"{seed} {number}"))
            counts["accepted"] += 1
        except (InputError, ParcelError):
            counts["refused"] += 1
        except Exception as error:  # noqa: BLE001 - this is what is being looked for
            counts["faults"] += 1
            if (place := (type(error), *traceback.extract_tb(error.__traceback__)[-1][:2])) not in faults:
                faults.add(place)
                print(f"{target.__name__}, input {number}:", traceback.format_exc(-3), file=sys.stderr)
        if not number:
            end = time.process_time() + seconds
        if number + 1 >= cases and time.process_time() > end:
            break
    return counts


@click.command()
@click.argument("names", nargs=-1)
@click.option("--seed", default=0)
@click.option("--cases", default=200, help="The fewest inputs for each target.")
@click.option("--seconds", default=0.0, help="The least CPU time for each target.")
def main(names, seed, cases, seconds):
    assert numba.config.BOUNDSCHECK, "set NUMBA_BOUNDSCHECK=1"
    faulthandler.enable()
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's, when NaN is cast or a sum overflows
    warnings.filterwarnings("ignore", module="flowsight.service.incidents.packing")  # refused just afterwards
    for target in TARGETS:
        if target.__name__ in names or not names:
            print(target.__name__, *itertools.chain(*run(target, seed, cases, seconds).items()), flush=True)


if __name__ == "__main__":
    main()
