-- Times are milliseconds since 1970. Rows are only ever appended, in the order of acceptance.
CREATE TABLE messages (
    position    INTEGER PRIMARY KEY,
    id          BLOB NOT NULL UNIQUE,
    channel     TEXT NOT NULL,
    websocket   INTEGER NOT NULL,
    qos         INTEGER NOT NULL,
    harmless    INTEGER NOT NULL,
    size        INTEGER NOT NULL,
    accepted    INTEGER NOT NULL,
    expires     INTEGER NOT NULL,
    -- 0 queued, 1 sent, 2 received, 3 done, 4 failed, 5 rejected, 6 expired, 7 cancelled, 8 unconfirmed
    state       INTEGER NOT NULL,
    final       INTEGER NOT NULL,
    updated     INTEGER NOT NULL,
    reason      TEXT,
    exit_status INTEGER,
    output      TEXT
);
CREATE INDEX unsuccessful ON messages (position) WHERE state > 3;

-- A message has a row here until it is final.
CREATE TABLE bodies (position INTEGER PRIMARY KEY, key TEXT NOT NULL, message TEXT NOT NULL);

-- Stands in for an index on the channel, which would slow every accepting commit.
CREATE TABLE blocks (
    block          INTEGER PRIMARY KEY,
    earliest       INTEGER NOT NULL,
    latest         INTEGER NOT NULL,
    channel_hashes BLOB NOT NULL
);

-- Only for channels that a CMS has named.
CREATE TABLE displays (
    channel  TEXT PRIMARY KEY,
    updated  INTEGER NOT NULL,
    presence TEXT,
    last_end TEXT,
    missed   INTEGER
) WITHOUT ROWID;

CREATE TABLE websocket_keys (hash BLOB PRIMARY KEY, expires INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE invites (key BLOB PRIMARY KEY, uses_left INTEGER NOT NULL, expires INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE joins (
    invite  BLOB NOT NULL REFERENCES invites ON DELETE CASCADE,
    serial  INTEGER NOT NULL,
    channel TEXT NOT NULL,
    request TEXT NOT NULL,
    UNIQUE (invite, serial),
    UNIQUE (invite, channel)
);
