"""Verdicts, notes and changes to the allow-list. Each commits together with its line in the audit trail."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from ipaddress import ip_address

from flowsight.service.allowlist.covering import covers, narrowest
from flowsight.service.allowlist.rules import Proposal, Rule
from flowsight.service.allowlist.stored import Origin
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.home import Allowlist
from flowsight.service.incidents.notices import DAY
from flowsight.service.incidents.packing import unpack_case
from flowsight.service.incidents.records import moment
from flowsight.service.incidents.store import Store
from flowsight.service.triage.errors import ConflictError, MissingError
from flowsight.service.triage.states import DISMISSED, WAITING, WAITING_SQL, Triage
from flowsight.service.triage.verdicts import keep_verdict

ALLOW_DAYS = 30  # for an entry made from an incident
CONFIG = "The config file"  # as an actor
_REASONS = {Triage.FALSE: "False alarm", Triage.AUTHORISED: "Authorised"}


def _in_words(rule: Rule) -> str:
    fields = rule.model_dump(mode="json", exclude_none=True, exclude={"reason"})
    return f"{rule.reason} ({', '.join(f'{name} {value}' for name, value in fields.items())})"


class Desk:
    def __init__(self, store: Store) -> None:
        self._store, self._query, self._audit = store, store.query, store.audit
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def _change(self) -> Iterator[None]:
        """The new list is in force before the next finding is stored, unless the change fails."""
        with self._lock:
            before = self._store.review.layout
            try:
                with self._store.transaction():
                    yield
                    self._store.load_allowlist()
            except BaseException:
                self._store.review.layout = before
                raise
            self._store.revision += 1

    def case(self, incident: str) -> Case:
        if saved := self._store.read("SELECT state FROM incidents WHERE id = ?", incident):
            return unpack_case(saved[0][0])
        raise MissingError("there is no such incident")

    def decide(
        self,
        incident: str,
        state: str | None,
        by: str,
        note: str | None = None,
        allow_days: float = ALLOW_DAYS,
    ) -> None:
        """With no state it is a note. A false or authorised incident gets a narrow entry, so that it stays away."""
        with self._change():
            case = self.case(incident)
            self._audit.write(by, state or "note", incident, note=note)
            if note:
                self._query("UPDATE incidents SET notes = notes || ' ' || ? WHERE id = ?", note, incident)
            if not state:
                return
            verdict, now = Triage(state), self._store.now()
            for (entry,) in self._query(  # what an earlier verdict on this opening allowed
                "SELECT allowlist.id FROM allowlist JOIN incidents ON incidents.id = incident"
                " WHERE incident = ? AND origin = 'verdict' AND entry = allowlist.id",
                incident,
            ):
                self._remove(entry, by)
            self._settle(incident, verdict)
            keep_verdict(self._store, incident, verdict)
            if verdict in _REASONS and allow_days and not covers(self._store.rules.allowlist(now), case, now):
                reason = f"{_REASONS[verdict]}: {note}"[:500] if note else _REASONS[verdict]
                rule = Rule(**dict(narrowest(case)), reason=reason, expires=moment(now + allow_days * DAY))
                self._put(rule, "verdict", incident, by)
                self._query("UPDATE incidents SET entry = ? WHERE id = ?", rule.key, incident)

    def proposal(self, case: Case) -> Proposal:
        expires = moment(self._store.now() // 3600 * 3600 + ALLOW_DAYS * DAY)
        return Proposal(**dict(narrowest(case)), expires=expires)

    def allow(self, rule: Rule, by: str, incident: str | None = None) -> None:
        with self._change():
            self._refuse_configured(rule.key)
            self._put(rule, "api", incident, by)

    def disallow(self, entry: str, by: str) -> None:
        with self._change():
            self._refuse_configured(entry)
            self._remove(entry, by)

    def configure(self, rules: Sequence[Rule]) -> None:
        """Makes these the entries that come from the config file."""
        with self._change():
            held = dict(self._query("SELECT id, rule FROM allowlist WHERE origin = 'config'"))
            for entry in held.keys() - {rule.key for rule in rules}:
                self._remove(entry, CONFIG)
            for rule in rules:
                if held.get(rule.key) != rule.model_dump_json():
                    self._put(rule, "config", None, CONFIG)

    def _refuse_configured(self, entry: str) -> None:
        if self._query("SELECT 1 FROM allowlist WHERE id = ? AND origin = 'config'", entry):
            raise ConflictError("this entry comes from the config file; change it there")

    def _settle(self, incident: str, state: Triage, entry: str | None = None) -> None:
        self._query(
            "UPDATE incidents SET triage = ?, entry = ?, ends_at = iif(?, ends_at, min(ends_at, ?)) WHERE id = ?",
            *(state, entry, state in WAITING, self._store.now(), incident),
        )
        if state in DISMISSED:
            self._query("DELETE FROM unripe WHERE id = ?", incident)
            self._store.clear_attacker(incident)

    def _put(self, rule: Rule, origin: Origin, source: str | None, by: str) -> None:
        now = self._store.now()
        self._store.rules.put(rule, origin, source, by, now)
        self._audit.write(by, "entry_added", source, rule.key, _in_words(rule))
        near = self._near(rule, source)
        allowlist = self._store.rules.allowlist(now) if near else Allowlist()
        for incident in near:
            if covers(allowlist, self.case(incident), now):
                self._settle(incident, Triage.ALLOWED, rule.key)
                self._audit.write(by, Triage.ALLOWED, incident, rule.key)
                self._store.rules.count_hits({rule.key: 1}, now)

    def _near(self, rule: Rule, source: str | None) -> list[str]:
        """Open incidents that the rule may cover, and the one that it was made from."""
        host = str(rule.address[0]) if rule.address.num_addresses == 1 else None
        found = self._query(
            f"SELECT id, attacker, victim FROM incidents INDEXED BY incidents_listed WHERE triage IN {WAITING_SQL}"
            " AND (ends_at > ? OR id = ?) AND coalesce(kind = ?, 1) AND coalesce(? IN (attacker, victim), 1)",
            *(self._store.now(), source, rule.kind, host),
        )
        return [id_ for id_, *ends in found if any(ip_address(end) in rule.address for end in ends)]

    def _remove(self, entry: str, by: str) -> None:
        """What it had covered needs a look again."""
        if not (saved := self._query("DELETE FROM allowlist WHERE id = ? RETURNING rule, incident", entry)):
            raise MissingError("there is no such entry")
        [(rule, source)] = saved
        self._audit.write(by, "entry_removed", source, entry, _in_words(Rule.model_validate_json(rule)))
        for (incident,) in self._query(
            "SELECT id FROM incidents WHERE triage = 'allowed' AND entry = ?", entry
        ):
            self._settle(incident, Triage.NEW)
            self._audit.write(by, Triage.NEW, incident, entry)
