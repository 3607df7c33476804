"""``GET /v1/normal``."""

from collections.abc import Callable
from typing import Annotated

from fastapi import FastAPI, Query
from pydantic import IPvAnyAddress

from flowsight.models.runtime import Model
from flowsight.service.api.base import problems
from flowsight.service.normal.inspection import Overview, overview
from flowsight.service.normal.review import Review


def add_normal_routes(app: FastAPI, review: Review, model: Callable[[], Model]) -> None:
    @app.get("/v1/normal", responses=problems({}))
    def normal(
        host: Annotated[
            IPvAnyAddress | None, Query(description="Only habits of this host, or with it")
        ] = None,
        limit: Annotated[int, Query(ge=0, le=10_000)] = 100,
    ) -> Overview:
        """What has been learnt about this site."""
        return overview(review, model().threshold, None if host is None else str(host), limit)
