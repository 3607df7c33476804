"""``GET /v1/normal``."""

from typing import Annotated

from fastapi import FastAPI, Query
from pydantic import IPvAnyAddress

from flowsight.service.api.base import problems
from flowsight.service.normal.inspection import Overview, overview
from flowsight.service.normal.review import Review


def add_normal_routes(app: FastAPI, review: Review, threshold: float) -> None:
    @app.get("/v1/normal", responses=problems({}))
    def normal(
        host: Annotated[
            IPvAnyAddress | None, Query(description="Only habits of this host, or with it")
        ] = None,
        limit: Annotated[int, Query(ge=0, le=10_000)] = 100,
    ) -> Overview:
        """What has been learnt about this site."""
        return overview(review, threshold, None if host is None else str(host), limit)
