"""The site's database. Each script takes it up one version, so none is ever edited.

Times that end in ``_at`` are wall-clock seconds.
"""

from flowsight.service.normal import habits

MIGRATIONS = [
    """
    CREATE TABLE incidents (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, severity INTEGER NOT NULL, attacker TEXT NOT NULL,
        victim TEXT NOT NULL, last_seen REAL NOT NULL, updated_at REAL NOT NULL, ends_at REAL NOT NULL,
        document TEXT NOT NULL, state BLOB NOT NULL
    );
    CREATE INDEX incidents_by_update ON incidents (updated_at);
    CREATE INDEX incidents_by_end ON incidents (ends_at, kind, severity);
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT, incident TEXT NOT NULL REFERENCES incidents ON DELETE CASCADE,
        severity INTEGER NOT NULL, happened_at REAL NOT NULL, notice INTEGER NOT NULL, delivered_at REAL,
        eve TEXT NOT NULL
    );
    CREATE INDEX events_by_incident ON events (incident);
    CREATE INDEX events_by_notice ON events (notice, happened_at);
    CREATE TABLE totals (kind TEXT, severity INTEGER, events INTEGER NOT NULL, PRIMARY KEY (kind, severity));
    CREATE TABLE findings (id BLOB PRIMARY KEY, applied_at REAL NOT NULL) WITHOUT ROWID;
    CREATE TABLE outputs (name TEXT PRIMARY KEY, last_event INTEGER NOT NULL);
    """,
    # Cases that are no incident yet, and the site's normal.
    f"""
    CREATE TABLE unripe (id TEXT PRIMARY KEY, updated_at REAL NOT NULL, state BLOB NOT NULL);
    CREATE INDEX incidents_by_attacker ON incidents (attacker);
    CREATE INDEX incidents_by_victim ON incidents (victim);
    {habits.SCHEMA}
    """,
    # Hosts' profiles, and the history of their risk and of the posture.
    """
    CREATE TABLE hosts (
        address TEXT PRIMARY KEY, gone_at REAL NOT NULL, claim REAL NOT NULL, profile BLOB NOT NULL
    );
    CREATE INDEX hosts_by_claim ON hosts (claim);
    CREATE INDEX hosts_by_end ON hosts (gone_at);
    CREATE TABLE risks (
        number INTEGER PRIMARY KEY, address TEXT NOT NULL, assessed_at REAL NOT NULL, risk REAL NOT NULL
    );
    CREATE INDEX risks_by_address ON risks (address);
    CREATE TABLE postures (began_at INTEGER PRIMARY KEY, value REAL NOT NULL)
    """,
    # Triage, the allow-list, the audit trail and verdicts' frames. An incident's row is long, so lists read an index
    # alone. ``opened`` is the event that it last opened with, and ``entry`` the one that allowed it.
    # ``words`` and ``notes`` are what a search looks through.
    """
    ALTER TABLE incidents ADD COLUMN triage TEXT NOT NULL DEFAULT 'new';
    ALTER TABLE incidents ADD COLUMN entry TEXT;
    ALTER TABLE incidents ADD COLUMN opened INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE incidents ADD COLUMN words TEXT NOT NULL DEFAULT '';
    ALTER TABLE incidents ADD COLUMN notes TEXT NOT NULL DEFAULT '';
    UPDATE incidents SET words = id || ' ' || attacker || ' ' || victim || ' ' || kind
        || ' ' || json_extract(document, '$.technique') || ' ' || json_extract(document, '$.reasons[0]');
    DROP INDEX incidents_by_update;
    DROP INDEX incidents_by_end;
    DROP INDEX incidents_by_attacker;
    DROP INDEX incidents_by_victim;
    CREATE INDEX incidents_listed ON incidents (
        updated_at DESC, id, triage, severity, kind, ends_at, last_seen, attacker, victim, words, notes
    );
    CREATE INDEX incidents_by_end ON incidents (ends_at, kind, severity, last_seen, id);
    CREATE INDEX incidents_by_attacker ON incidents (attacker, last_seen, ends_at);
    CREATE INDEX incidents_by_victim ON incidents (victim, last_seen, ends_at);
    CREATE INDEX incidents_by_triage ON incidents (triage, entry);
    CREATE TABLE allowlist (
        id TEXT PRIMARY KEY, rule TEXT NOT NULL, expires_at REAL, origin TEXT NOT NULL, incident TEXT,
        actor TEXT NOT NULL, created_at REAL NOT NULL, hits INTEGER NOT NULL, hit_at REAL
    );
    CREATE TABLE audit (
        number INTEGER PRIMARY KEY AUTOINCREMENT, done_at REAL NOT NULL, actor TEXT NOT NULL, action TEXT NOT NULL,
        incident TEXT, entry TEXT, note TEXT
    );
    CREATE INDEX audit_by_incident ON audit (incident);
    CREATE TABLE verdicts (
        number INTEGER PRIMARY KEY, incident TEXT NOT NULL, opened INTEGER NOT NULL, triage TEXT NOT NULL,
        state BLOB NOT NULL, UNIQUE (incident, opened)
    )
    """,
]
