CREATE TABLE agent (
    only_row    INTEGER PRIMARY KEY CHECK (only_row = 1),
    signing_key BLOB NOT NULL,
    opening_key BLOB NOT NULL,
    -- Kept for messages that were sealed before the CMS heard of the new one.
    previous_opening_key BLOB,
    -- The device that these keys belong to.
    hardware    TEXT,
    -- Set by joining.
    name        TEXT,
    trust       TEXT,
    display_urls TEXT,
    -- Until an instruction shows that the CMS has it.
    open_join   TEXT,
    -- The latest expiry that was evicted from the ledger.
    floor       INTEGER,
    -- The relay's last notice of a missed message.
    missed      INTEGER,
    -- The RSA key for Xibo's seal, made when it is first needed.
    xibo_key    BLOB,
    -- For `status`: what is wrong, if anything.
    link_trouble           TEXT,
    collection_trouble     TEXT,
    content_version        INTEGER,
    last_command_succeeded INTEGER NOT NULL DEFAULT 0
);

-- The replay ledger: every instruction whose seal has opened.
CREATE TABLE ledger (
    arrival     INTEGER PRIMARY KEY,
    id          BLOB NOT NULL UNIQUE,
    expires     INTEGER NOT NULL,
    -- These two are cleared when the outcome is set.
    lane        INTEGER,
    instruction TEXT,
    act_at      INTEGER,
    -- Set just before the action starts.
    boot_id     TEXT,
    outcome     TEXT
);
CREATE INDEX unfinished ON ledger (lane) WHERE outcome IS NULL;
CREATE INDEX by_expiry ON ledger (expires);

-- Results that the relay does not have yet, under the relay's id. `entry` is the ledger's id.
CREATE TABLE reports (id BLOB NOT NULL UNIQUE, entry BLOB, outcome TEXT);
