"""Each paper's recipe, as a whole ``train --quick`` command."""

from measure import FLOWSIGHT, Run, cost, heading, row
from pyarrow import parquet

SAMPLE = "flows/cic/ids2017-cns2022_ip_per-class.parquet"
RECIPES = ("mc-gcn", "mig", "cso-cnn", "posture", "gan-loop")


def main(run: Run) -> None:
    sample, output = run.data / SAMPLE, run.folder / "output"
    heading(f"{parquet.read_metadata(sample).num_rows:,} labelled flows", "Wall s", "CPU s", "Peak MB")
    for recipe in RECIPES:
        spent = cost([FLOWSIGHT, "train", recipe, sample, "--quick", "-o", output], 1, output)
        row(f"`train {recipe} --quick`", f"{spent.wall:.0f}", f"{spent.cpu:.0f}", f"{spent.megabytes:,.0f}")
