"""The networks that the site stage uses. Where one is None, its plain rule is used."""

from typing import NamedTuple

from flowsight.capture.errors import ModelError
from flowsight.models.flagged import FLAGGED_FEATURES
from flowsight.models.parts import HOSTS, POSTURE, STAGE, Part
from flowsight.models.runtime import Model
from flowsight.service.hosts.graph import HOST_FEATURES
from flowsight.service.hosts.posture import LEVELS, NODE_FEATURES


class SiteNetworks(NamedTuple):
    hosts: Part | None = None
    stage: Part | None = None
    posture: Part | None = None


def site_networks(model: Model) -> SiteNetworks:
    networks = SiteNetworks(*map(model.network_for, (HOSTS, STAGE, POSTURE)))
    for part, features in zip(networks, (HOST_FEATURES, FLAGGED_FEATURES, NODE_FEATURES), strict=True):
        if part:
            part.require(features)
    if networks.posture and networks.posture.manifest.classes != LEVELS:
        raise ModelError(f"the posture network's classes are not the levels {', '.join(LEVELS)}")
    return networks
