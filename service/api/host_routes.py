"""``GET /v1/hosts`` and ``GET /v1/posture``."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import FastAPI, Query
from pydantic import BaseModel, IPvAnyAddress
from starlette.exceptions import HTTPException

from flowsight.capture.addresses import parse_address
from flowsight.service.api.base import problems
from flowsight.service.hosts.outlook import Outlook, Point, Posture
from flowsight.service.incidents.records import Host


class HostPage(BaseModel):
    hosts: list[Host]
    total: int


@dataclass(frozen=True)
class HostOverTime(Host):
    history: list[Point]
    """Its risk whenever that had moved by 0.05, oldest first: the last 500 points."""


@dataclass(frozen=True)
class PostureOverTime(Posture):
    history: list[Point]
    """The highest value in each five minutes that the server ran, oldest first."""


def add_host_routes(app: FastAPI, outlook: Outlook) -> None:
    @app.get("/v1/hosts", responses=problems({}))
    def hosts(
        home: Annotated[
            bool | None, Query(description="Only hosts inside the home networks, or outside")
        ] = None,
        min_risk: Annotated[float, Query(ge=0, le=1)] = 0,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    ) -> HostPage:
        """Active hosts, the riskiest first."""
        chosen = [
            each for each in outlook.ranking if each.risk >= min_risk and home in (None, each.profile.is_home)
        ]
        return HostPage(hosts=list(map(outlook.describe, chosen[offset : offset + limit])), total=len(chosen))

    @app.get("/v1/hosts/{address}", responses=problems({404: "Nothing is known of this host"}))
    def host(address: IPvAnyAddress) -> HostOverTime:
        """One host, with its risk over time."""
        if found := outlook.host(parse_address(str(address))):
            return HostOverTime(**vars(found), history=outlook.risk_history(found.address))
        raise HTTPException(404, "this host has not been active lately, and no incident names it")

    @app.get("/v1/posture", responses=problems({}))
    def posture(
        hours: Annotated[float, Query(ge=0, le=720, description="Of history")] = 24,
    ) -> PostureOverTime:
        """The whole site's posture, what drives it, and its history."""
        return PostureOverTime(**vars(outlook.posture), history=outlook.posture_history(hours))
