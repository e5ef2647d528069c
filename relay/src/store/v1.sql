-- Times are milliseconds since 1970.
--
-- Messages are stored in runs: up to 32 neighbours from one commit, packed as runs.rs describes.
-- `first` is the position of a run's first message. A run is here until all of it is final.
CREATE TABLE pending (first INTEGER PRIMARY KEY, entries BLOB NOT NULL, bodies BLOB NOT NULL);

-- `states` has a bit for each state that occurs in the run. Its age counts from `updated`.
CREATE TABLE history (
    first   INTEGER PRIMARY KEY,
    updated INTEGER NOT NULL,
    states  INTEGER NOT NULL,
    entries BLOB NOT NULL
);
CREATE INDEX unsuccessful ON history (first) WHERE states >= 16;

-- The ids that senders chose. One that the relay made holds its own position.
CREATE TABLE ids (id BLOB PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;

-- Stands in for an index on the channel, which would slow every accepting commit.
CREATE TABLE blocks (
    block          INTEGER PRIMARY KEY,
    earliest       INTEGER NOT NULL,
    latest         INTEGER NOT NULL,
    channel_hashes BLOB NOT NULL
);

-- A send's messages lie between the positions `first` and `last`. `states` is a packed tally.
CREATE TABLE sends (
    first   INTEGER PRIMARY KEY,
    last    INTEGER NOT NULL,
    id      BLOB NOT NULL UNIQUE,
    label   TEXT,
    started INTEGER NOT NULL,
    qos     INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    states  BLOB NOT NULL
);
CREATE INDEX by_start ON sends (started, id);

-- Only for channels that a CMS has named. One with a fleet and no name has left that fleet.
CREATE TABLE displays (
    channel  TEXT PRIMARY KEY,
    updated  INTEGER NOT NULL,
    presence TEXT,
    last_end TEXT,
    missed   INTEGER,
    fleet    BLOB,
    name     TEXT COLLATE NOCASE
) WITHOUT ROWID;
CREATE INDEX by_name ON displays (fleet, name) WHERE name NOT NULL;

-- The last connections of those displays that have ended.
CREATE TABLE departures (
    channel TEXT NOT NULL REFERENCES displays ON DELETE CASCADE,
    since   INTEGER NOT NULL,
    until   INTEGER NOT NULL,
    address TEXT NOT NULL,
    reason  TEXT NOT NULL,
    PRIMARY KEY (channel, since)
) WITHOUT ROWID;

-- Written to show that writing works.
CREATE TABLE probe (only_row INTEGER PRIMARY KEY, filler BLOB NOT NULL);

CREATE TABLE websocket_keys (hash BLOB PRIMARY KEY, expires INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE invites (
    key       BLOB PRIMARY KEY,
    uses_left INTEGER NOT NULL,
    expires   INTEGER NOT NULL,
    fleet     BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE joins (
    invite  BLOB NOT NULL REFERENCES invites ON DELETE CASCADE,
    serial  INTEGER NOT NULL,
    channel TEXT NOT NULL,
    request TEXT NOT NULL,
    UNIQUE (invite, serial),
    UNIQUE (invite, channel)
);

-- Each fleet's registry, sealed by its homes. A record's serial rises when it changes.
CREATE TABLE shared (
    book   BLOB NOT NULL,
    key    BLOB NOT NULL,
    serial INTEGER NOT NULL,
    sealed TEXT NOT NULL,
    UNIQUE (book, key),
    UNIQUE (book, serial)
);

-- When each book was begun, by which its homes notice that the relay has lost an earlier one.
CREATE TABLE books (book BLOB PRIMARY KEY, born INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE successions (old BLOB PRIMARY KEY, link TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE rekeys (channel TEXT PRIMARY KEY, request TEXT NOT NULL, answer TEXT);
