-- Running time is the milliseconds for which relays have had this outbox open. No step of a clock changes it.
CREATE TABLE totals (
    only_row       INTEGER PRIMARY KEY CHECK (only_row = 1),
    running_time   INTEGER NOT NULL,
    history_bytes  INTEGER NOT NULL,
    remembered_ids INTEGER NOT NULL,
    key_claims     INTEGER NOT NULL,
    displays       INTEGER NOT NULL,
    joins          INTEGER NOT NULL,
    shared_bytes   INTEGER NOT NULL,
    -- Above every position that has left the history.
    next_position  INTEGER NOT NULL
);

-- The disk that a run takes: its share of a page, and `index_bytes` in other tables.
ALTER TABLE history ADD COLUMN index_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE history ADD COLUMN bytes INTEGER GENERATED ALWAYS AS (
    index_bytes + iif(length(entries) < 4000, 4096 / (4080 / (length(entries) + 24)), length(entries) + 1024)
) VIRTUAL;

-- In running time.
ALTER TABLE ids ADD COLUMN accepted INTEGER NOT NULL DEFAULT 0;

-- Senders' ids that have left the history inside their timeout. `until` is a running time.
CREATE TABLE remembered_ids (id BLOB PRIMARY KEY, channel_crc INTEGER NOT NULL, until INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX ids_by_end ON remembered_ids (until);

-- Which instruction each keyed send is. `until` is a running time.
CREATE TABLE key_claims (
    send   BLOB PRIMARY KEY,
    digest BLOB NOT NULL,
    label  TEXT NOT NULL,
    until  INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX claims_by_end ON key_claims (until);

-- Messages that are not final, and were cancelled when they may already have arrived.
CREATE TABLE withdrawn (position INTEGER PRIMARY KEY);

INSERT INTO totals VALUES (
    1, 0, (SELECT coalesce(sum(bytes), 0) FROM history), 0, 0, (SELECT count(*) FROM displays),
    (SELECT count(*) FROM joins), (SELECT coalesce(sum(length(sealed)), 0) FROM shared), 0
);

CREATE TRIGGER history_added AFTER INSERT ON history BEGIN UPDATE totals SET history_bytes = history_bytes + new.bytes; END;
CREATE TRIGGER history_removed AFTER DELETE ON history BEGIN UPDATE totals SET history_bytes = history_bytes - old.bytes; END;
CREATE TRIGGER history_changed AFTER UPDATE ON history BEGIN
    UPDATE totals SET history_bytes = history_bytes + new.bytes - old.bytes;
END;
CREATE TRIGGER id_added AFTER INSERT ON remembered_ids BEGIN UPDATE totals SET remembered_ids = remembered_ids + 1; END;
CREATE TRIGGER id_removed AFTER DELETE ON remembered_ids BEGIN UPDATE totals SET remembered_ids = remembered_ids - 1; END;
CREATE TRIGGER claim_added AFTER INSERT ON key_claims BEGIN UPDATE totals SET key_claims = key_claims + 1; END;
CREATE TRIGGER claim_removed AFTER DELETE ON key_claims BEGIN UPDATE totals SET key_claims = key_claims - 1; END;
CREATE TRIGGER display_added AFTER INSERT ON displays BEGIN UPDATE totals SET displays = displays + 1; END;
CREATE TRIGGER display_removed AFTER DELETE ON displays BEGIN UPDATE totals SET displays = displays - 1; END;
CREATE TRIGGER join_added AFTER INSERT ON joins BEGIN UPDATE totals SET joins = joins + 1; END;
CREATE TRIGGER join_removed AFTER DELETE ON joins BEGIN UPDATE totals SET joins = joins - 1; END;
CREATE TRIGGER record_added AFTER INSERT ON shared BEGIN UPDATE totals SET shared_bytes = shared_bytes + length(new.sealed); END;
CREATE TRIGGER record_changed AFTER UPDATE ON shared BEGIN
    UPDATE totals SET shared_bytes = shared_bytes + length(new.sealed) - length(old.sealed);
END;

-- As JSON: the groups that a home says a display is in, and what its agent last said of itself.
ALTER TABLE displays ADD COLUMN groups TEXT;
ALTER TABLE displays ADD COLUMN report TEXT;

-- What each display's slots hold, packed as rows/slots.rs describes. `offered` is when `message` was made of it.
CREATE TABLE slots (
    channel TEXT NOT NULL,
    display BLOB NOT NULL,
    slot    TEXT NOT NULL,
    record  BLOB NOT NULL,
    message BLOB,
    offered INTEGER NOT NULL,
    UNIQUE (channel, display, slot)
);
ALTER TABLE totals ADD COLUMN slot_bytes INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER slot_added AFTER INSERT ON slots BEGIN UPDATE totals SET slot_bytes = slot_bytes + length(new.record) + 256; END;
CREATE TRIGGER slot_removed AFTER DELETE ON slots BEGIN UPDATE totals SET slot_bytes = slot_bytes - length(old.record) - 256; END;
CREATE TRIGGER slot_changed AFTER UPDATE OF record ON slots WHEN length(new.record) != length(old.record) BEGIN
    UPDATE totals SET slot_bytes = slot_bytes + length(new.record) - length(old.record);
END;

-- A run is one relay's time with this store. The connections that were open in an earlier run ended with its
-- last commit. `displays.run` is the run that wrote `presence`.
CREATE TABLE runs (number INTEGER PRIMARY KEY, last_commit INTEGER NOT NULL, first_commit INTEGER);
INSERT INTO runs VALUES (
    0, max((SELECT coalesce(max(updated), 0) FROM displays), (SELECT coalesce(max(updated), 0) FROM sends)), NULL
);
ALTER TABLE displays ADD COLUMN run INTEGER NOT NULL DEFAULT 0;

-- When the sends that have a set time are to run.
CREATE TABLE act_times (send BLOB PRIMARY KEY, act_at INTEGER NOT NULL) WITHOUT ROWID;

-- With `updated`, a search for recent problems reads no old row.
DROP INDEX unsuccessful;
CREATE INDEX unsuccessful ON history (first, updated) WHERE states >= 16;

-- A display's time online is in `uptime` as far as `counted_until`. `month` counts from the year 0.
ALTER TABLE displays ADD COLUMN first_seen INTEGER;
ALTER TABLE displays ADD COLUMN counted_until INTEGER NOT NULL DEFAULT 0;
UPDATE displays SET first_seen = 0, counted_until = (SELECT last_commit FROM runs) WHERE presence NOT NULL;
CREATE TABLE uptime (
    channel   TEXT NOT NULL REFERENCES displays ON DELETE CASCADE,
    month     INTEGER NOT NULL,
    online_ms INTEGER NOT NULL,
    outages   INTEGER NOT NULL,
    failures  INTEGER NOT NULL,
    PRIMARY KEY (channel, month)
) WITHOUT ROWID;

-- What agents have returned for messages, encrypted. `stored` of a file's `size` bytes are in its parts.
CREATE TABLE files (
    channel TEXT NOT NULL,
    message BLOB NOT NULL UNIQUE,
    size    INTEGER NOT NULL,
    stored  INTEGER NOT NULL,
    updated INTEGER NOT NULL
);
CREATE INDEX files_by_age ON files (updated);
CREATE TABLE file_parts (
    channel TEXT NOT NULL,
    message BLOB NOT NULL REFERENCES files (message) ON DELETE CASCADE,
    start   INTEGER NOT NULL,
    data    BLOB NOT NULL,
    UNIQUE (message, start)
);
ALTER TABLE totals ADD COLUMN file_bytes INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER file_added AFTER INSERT ON files BEGIN UPDATE totals SET file_bytes = file_bytes + new.size + 512; END;
CREATE TRIGGER file_removed AFTER DELETE ON files BEGIN UPDATE totals SET file_bytes = file_bytes - old.size - 512; END;

-- What a webhook has been told is wrong with a display, so that it is told once.
CREATE TABLE conditions (
    channel   TEXT NOT NULL,
    webhook   BLOB NOT NULL,
    condition TEXT NOT NULL,
    since     INTEGER NOT NULL,
    PRIMARY KEY (channel, webhook, condition)
) WITHOUT ROWID;

-- What has yet to be gathered into webhooks' messages. `kind` is a condition, "online", or a message's state.
-- An outcome has a `message` and no `webhook`.
CREATE TABLE occurrences (
    channel TEXT NOT NULL,
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    webhook BLOB,
    message BLOB,
    kind    TEXT NOT NULL,
    at      INTEGER NOT NULL,
    since   INTEGER,
    reason  TEXT
);
-- Which outcomes make occurrences: 0 for none, 1 for problems, 2 for all.
ALTER TABLE totals ADD COLUMN outcome_scope INTEGER NOT NULL DEFAULT 0;
-- As JSON: for each shard, the last occurrence that has been gathered.
ALTER TABLE totals ADD COLUMN occurrence_cursors TEXT NOT NULL DEFAULT '[]';

CREATE TABLE webhooks (
    webhook        BLOB PRIMARY KEY,
    dropped        INTEGER NOT NULL DEFAULT 0,
    last_delivered INTEGER,
    error          TEXT
) WITHOUT ROWID;
CREATE TABLE webhook_messages (
    number       INTEGER PRIMARY KEY,
    id           BLOB NOT NULL UNIQUE,
    webhook      BLOB NOT NULL,
    is_set_aside INTEGER NOT NULL,
    made         INTEGER NOT NULL,
    bytes        INTEGER NOT NULL,
    body         TEXT NOT NULL
);
CREATE INDEX backlog ON webhook_messages (webhook, is_set_aside, number, made, bytes);
