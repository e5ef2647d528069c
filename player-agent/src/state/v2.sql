-- How far the relay's clock was ahead of the device's, for acting at a set time with no link.
ALTER TABLE agent ADD COLUMN relay_ahead_ms INTEGER NOT NULL DEFAULT 0;
-- For `status`: the name and the relay that it has under a Xibo CMS.
ALTER TABLE agent ADD COLUMN xibo_registration TEXT;

-- Thousands may wait.
DROP INDEX unfinished;
CREATE INDEX unfinished ON ledger (lane, act_at IS NULL, act_at, arrival) WHERE outcome IS NULL;
CREATE INDEX by_entry ON reports (entry);

-- What each slot holds, as JSON, and how its last application went.
CREATE TABLE slots (
    slot      TEXT PRIMARY KEY,
    standing  TEXT NOT NULL,
    state     TEXT NOT NULL,
    reason    TEXT
) WITHOUT ROWID;
-- The rules that failed and were undone. A slot may come back to one, as when a later rule is aborted.
CREATE TABLE undone (rule INTEGER NOT NULL, value TEXT NOT NULL, reason TEXT NOT NULL, UNIQUE (rule, value));
-- The latest stamp in the version of an empty slot that was forgotten.
ALTER TABLE agent ADD COLUMN slot_floor INTEGER NOT NULL DEFAULT 0;

-- The text of the last pushed configuration with which the relay was reached.
ALTER TABLE agent ADD COLUMN pushed_config TEXT NOT NULL DEFAULT '';
-- Of the agent that started the action. The first format did not say.
ALTER TABLE ledger ADD COLUMN agent_version TEXT;
