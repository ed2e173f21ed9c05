CREATE TABLE observations (
    cluster TEXT PRIMARY KEY,
    observed_at TEXT NOT NULL,
    observation TEXT NOT NULL
) STRICT;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    cluster TEXT NOT NULL,
    command TEXT NOT NULL,
    operator TEXT NOT NULL,
    git_commit TEXT,
    started_at TEXT NOT NULL,
    ended_at TEXT,
    complete INTEGER
) STRICT;

-- A row without ended_at is an operation whose outcome is unknown.
CREATE TABLE journal (
    run INTEGER NOT NULL REFERENCES runs,
    operation TEXT NOT NULL,
    started_at TEXT NOT NULL,
    ended_at TEXT,
    failure TEXT,
    PRIMARY KEY (run, operation)
) STRICT, WITHOUT ROWID;
