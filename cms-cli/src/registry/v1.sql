-- Times are milliseconds since 1970.
CREATE TABLE cms (
    only_row    INTEGER PRIMARY KEY CHECK (only_row = 1),
    signing_key BLOB NOT NULL,
    relay       TEXT NOT NULL,
    token       TEXT,
    display_url TEXT NOT NULL
);

-- Old Linux players share a channel, and differ only in their keys.
CREATE TABLE displays (
    display    INTEGER PRIMARY KEY AUTOINCREMENT,
    name       TEXT NOT NULL UNIQUE COLLATE NOCASE,
    channel    TEXT NOT NULL,
    -- SubjectPublicKeyInfo, or empty for a stock WebSocket player.
    public_key BLOB NOT NULL,
    added      INTEGER NOT NULL
);
CREATE INDEX by_channel ON displays (channel);

CREATE TABLE members (
    group_name TEXT NOT NULL COLLATE NOCASE,
    display    INTEGER NOT NULL REFERENCES displays ON DELETE CASCADE,
    PRIMARY KEY (group_name, display)
) WITHOUT ROWID;
CREATE INDEX by_member ON members (display);

-- Invites that may still bring displays. `serial` is that of the last join picked up.
CREATE TABLE invites (
    key       BLOB PRIMARY KEY,
    groups    TEXT NOT NULL,
    uses_left INTEGER NOT NULL,
    expires   INTEGER NOT NULL,
    serial    INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE sends (
    sequence INTEGER PRIMARY KEY,
    id       BLOB NOT NULL UNIQUE,
    action   TEXT NOT NULL,
    created  INTEGER NOT NULL,
    ttl      INTEGER NOT NULL,
    qos      INTEGER NOT NULL,
    spooled  INTEGER NOT NULL
);
CREATE INDEX spool ON sends (sequence) WHERE spooled;
CREATE INDEX by_age ON sends (created);

-- A message's id begins with its send's. The name outlives the display.
CREATE TABLE messages (
    id      BLOB PRIMARY KEY,
    display INTEGER NOT NULL,
    name    TEXT NOT NULL,
    stage   TEXT NOT NULL,
    -- The send that tried this display again.
    retry   BLOB
) WITHOUT ROWID;
