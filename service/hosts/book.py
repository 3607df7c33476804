"""The hosts of a finite input, in memory. Nothing fades here: all of the input counts as now."""

from flowsight.capture.addresses import Address, is_within
from flowsight.models.kinds import Kind
from flowsight.service.hosts.profiles import Profile, profiled_host
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.home import Networks
from flowsight.service.normal.review import Outcome

MAX_RANKED = 2048


class HostBook:
    """Past its cap it drops the least suspicious hosts, and of equals those that have been quiet longest."""

    def __init__(self, home: Networks, capacity: int = MAX_RANKED) -> None:
        self._home, self._capacity = home, capacity
        # The text's hash is seeded. A sender can choose addresses whose tuples all hash alike.
        self._profiles: dict[tuple[str, Address], Profile] = {}
        self.dropped = 0

    def add(self, finding: Finding, outcome: Outcome, stands: bool) -> None:
        if host := profiled_host(finding, outcome):
            profile = self._profiles.pop(key := (str(host), host), None) or Profile(
                is_within(host, self._home)
            )
            self._profiles[key] = profile
            profile.add(finding, outcome, stands, 0)
            if len(self._profiles) > 4 * self._capacity:
                self._keep(2 * self._capacity)

    def clear(self, host: Address, kind: Kind) -> None:
        if profile := self._profiles.get((str(host), host)):
            profile.clear(kind, 0)

    def _keep(self, count: int) -> None:
        for host in sorted(self._profiles, key=lambda host: self._profiles[host].claim)[:-count]:
            del self._profiles[host]
            self.dropped += 1

    def profiles(self) -> dict[Address, Profile]:
        if len(self._profiles) > self._capacity:
            self._keep(self._capacity)
        return {host: profile for (_, host), profile in self._profiles.items()}
