"""What a command does around a long read: progress, Ctrl-C, and saying what went wrong."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
from numba.core import event

from flowsight.capture.errors import FlowsightError
from flowsight.capture.sources import Captures
from flowsight.service.outputs.summary import printable

BAD_INPUT, INCIDENTS_FOUND, INTERRUPTED = 1, 3, 130


class _FirstCompile(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, _: Any) -> None:
        if not self.said and sys.stderr.isatty():
            self.said = True
            print("Compiling for this machine. That takes up to half a minute, once.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


@contextlib.contextmanager
def _progress(captures: Captures) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

    sizes = [source.size for source in captures.sources]
    bar = Progress(BarColumn(), DownloadColumn(), TextColumn("{task.description}"), TimeRemainingColumn())
    task = bar.add_task("", total=None if None in sizes else sum(filter(None, sizes)))

    def render() -> Progress:
        consumed = sum(source.consumed for source in captures.sources)
        bar.update(
            task, completed=consumed, description=f"{captures.packets:,} packets" * bool(captures.packets)
        )
        return bar

    with Live(get_renderable=render, console=Console(stderr=True), transient=True, redirect_stdout=False):
        yield


@contextlib.contextmanager
def reading(captures: Captures, on_stop: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Shows progress on a terminal. The first Ctrl-C or SIGTERM ends the input, and the second the program."""

    def stop(*_: Any) -> None:
        captures.stop()
        on_stop()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a read that waits on standard input now sees its end
        restore()

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    progress = _progress(captures) if sys.stderr.isatty() else contextlib.nullcontext()
    try:
        with event.install_listener("numba:compile", _FirstCompile()), progress:
            yield
    finally:
        restore()


def check_outputs(captures: Captures, *outputs: Path | None) -> None:
    """Refuses to write over a capture, as ``--eve a.pcap b.pcap`` would, or twice to one file."""
    taken = {Path(source.name).resolve() for source in captures.sources}
    for output in filter(None, outputs):
        if output.resolve() in taken or (
            output.is_file() and next(iter(Captures([output])), None) is not None
        ):
            raise FlowsightError(
                f"will not write {output}: it is a capture, an input, or another output of this command"
            )
        taken.add(output.resolve())


def report_problems(captures: Captures) -> int:
    """Returns the exit status."""
    for label, lines in (("Warning", captures.warnings), ("Error", captures.errors)):
        for line in lines:
            click.echo(f"{label}: {printable(line)}", err=True)
    if captures.stopped:
        click.echo("Interrupted: the results cover what had been read.", err=True)
    return INTERRUPTED if captures.stopped else BAD_INPUT if captures.errors else 0


def require_some_input(captures: Captures) -> None:
    """Leaves, before any output replaces an older one, when not one input could be read."""
    if all(source.error for source in captures.sources) and captures.packets == captures.skipped.total():
        raise click.exceptions.Exit(report_problems(captures))
