-- Times are milliseconds since 1970.
CREATE TABLE cms (
    only_row    INTEGER PRIMARY KEY CHECK (only_row = 1),
    signing_key BLOB NOT NULL,
    -- Ids come from this, so that they stay the same when the key is replaced.
    id_secret   BLOB NOT NULL,
    -- The successions that lead to the key, as JSON.
    chain       TEXT NOT NULL,
    -- Addresses are separated by commas. The next command starts with the relay that the last one ended with.
    relays      TEXT NOT NULL,
    working_relay TEXT NOT NULL DEFAULT '',
    token       TEXT,
    display_urls TEXT NOT NULL,
    -- Whether another home may have changed the fleet, and the serial of the last change that was read.
    is_shared   INTEGER NOT NULL,
    read_through INTEGER NOT NULL DEFAULT 0,
    book_born   INTEGER NOT NULL DEFAULT 0,
    -- A rotation that has begun: the next key and its succession, until the relay has them.
    next_key    BLOB,
    next_link   TEXT,
    -- For restores, of the relay and of this home. recovery.rs describes them.
    home_id     BLOB NOT NULL DEFAULT (randomblob(16)),
    mark        INTEGER NOT NULL DEFAULT 0,
    must_retell INTEGER NOT NULL DEFAULT 0,
    restored    INTEGER,
    relay_was_intact INTEGER NOT NULL DEFAULT 0
);

-- Old Linux players share a channel, and differ only in their keys.
CREATE TABLE displays (
    display    INTEGER PRIMARY KEY AUTOINCREMENT,
    name       TEXT NOT NULL UNIQUE COLLATE NOCASE,
    channel    TEXT NOT NULL,
    -- SubjectPublicKeyInfo, or empty for a stock WebSocket player.
    public_key BLOB NOT NULL,
    added      INTEGER NOT NULL,
    -- The same in every home: a hash of the channel, and for a stock player of its key.
    subject    BLOB NOT NULL UNIQUE,
    is_rekeying INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX by_channel ON displays (channel);
CREATE INDEX rekeying ON displays (display) WHERE is_rekeying;

CREATE TABLE members (
    group_name TEXT NOT NULL COLLATE NOCASE,
    display    INTEGER NOT NULL REFERENCES displays ON DELETE CASCADE,
    PRIMARY KEY (group_name, display)
) WITHOUT ROWID;
CREATE INDEX by_member ON members (display);

-- `serial` is that of the last join picked up. A closed invite can bring no more.
CREATE TABLE invites (
    key       BLOB PRIMARY KEY,
    groups    TEXT NOT NULL,
    uses_left INTEGER NOT NULL,
    expires   INTEGER NOT NULL,
    serial    INTEGER NOT NULL DEFAULT 0,
    is_revoked INTEGER NOT NULL DEFAULT 0,
    is_closed INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- How each display and invite stands with the fleet's other homes. An invite's subject is its key.
-- A removed display keeps its row here, so that an old record cannot bring it back.
CREATE TABLE shared (
    subject  BLOB PRIMARY KEY,
    channel  TEXT,
    revision INTEGER NOT NULL DEFAULT 0,
    -- Counts the changes that the relay does not have yet.
    changes  INTEGER NOT NULL DEFAULT 1
) WITHOUT ROWID;
CREATE INDEX unshared ON shared (subject) WHERE changes > 0;

CREATE VIEW changed (subject, channel) AS SELECT NULL, NULL;
CREATE TRIGGER note_change INSTEAD OF INSERT ON changed BEGIN
    INSERT INTO shared (subject, channel) VALUES (new.subject, new.channel)
    ON CONFLICT DO UPDATE SET changes = changes + 1;
END;
CREATE TRIGGER display_added AFTER INSERT ON displays BEGIN INSERT INTO changed VALUES (new.subject, new.channel); END;
CREATE TRIGGER display_removed AFTER DELETE ON displays BEGIN INSERT INTO changed VALUES (old.subject, old.channel); END;
CREATE TRIGGER display_changed AFTER UPDATE ON displays BEGIN
    INSERT INTO changed VALUES (old.subject, old.channel), (new.subject, new.channel);
END;
CREATE TRIGGER member_added AFTER INSERT ON members BEGIN
    INSERT INTO changed SELECT subject, channel FROM displays WHERE display = new.display;
END;
CREATE TRIGGER member_removed AFTER DELETE ON members BEGIN
    INSERT INTO changed SELECT subject, channel FROM displays WHERE display = old.display;
END;
CREATE TRIGGER invite_added AFTER INSERT ON invites BEGIN INSERT INTO changed VALUES (new.key, NULL); END;
CREATE TRIGGER invite_changed AFTER UPDATE ON invites BEGIN INSERT INTO changed VALUES (new.key, NULL); END;

CREATE TABLE sends (
    sequence INTEGER PRIMARY KEY,
    id       BLOB NOT NULL UNIQUE,
    action   TEXT NOT NULL,
    created  INTEGER NOT NULL,
    ttl      INTEGER NOT NULL,
    qos      INTEGER NOT NULL,
    spooled  INTEGER NOT NULL,
    act_at   INTEGER,
    has_lost_past INTEGER NOT NULL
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
