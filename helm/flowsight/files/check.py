"""The chart's test. It only reads, so it leaves no made-up incident in a real site."""

import os
import sys
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

URL, PATIENCE_SECONDS = sys.argv[1], float(os.environ.get("PATIENCE_SECONDS", "60"))
console = httpx.Client(
    base_url=URL,
    headers={"Authorization": f"Bearer {os.environ['FLOWSIGHT_READ_TOKEN']}"},
    trust_env=False,
)


def problem() -> str | None:
    if console.get("/readyz").is_error:
        return "the console cannot use Redis or its database"
    sensors = console.get("/v1/status").raise_for_status().json()["sensors"]
    capturing = [
        each for each in sensors if each["way"] == "interface" and each["state"] in ("up", "troubled")
    ]
    if "--sensors" in sys.argv and not capturing:
        return "no agent reports to the console"
    families = text_string_to_metric_families(console.get("/metrics").raise_for_status().text)
    samples = [sample for family in families for sample in family.samples]
    for sample in samples:
        # A worker that cannot have frames scored gives up its shards, so this covers inference too.
        if sample.name == "flowsight_unowned_shards" and sample.value:
            return f"{sample.value:.0f} shards have no worker that can score"
        if sample.name == "flowsight_output_up" and not sample.value:
            return f"the console cannot write to its {sample.labels['output']}"
    return None


deadline = time.monotonic() + PATIENCE_SECONDS
while True:
    try:
        found = problem()
    except httpx.HTTPError as error:
        found = f"the console does not answer: {error}"
    if not found or time.monotonic() > deadline:
        break
    time.sleep(1)
print(found or "The pipeline works.")
sys.exit(bool(found))
