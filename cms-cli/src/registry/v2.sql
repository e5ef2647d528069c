-- Whether its id came from an --id key. The first format did not say, so any send of its may have.
ALTER TABLE sends ADD COLUMN is_keyed INTEGER NOT NULL DEFAULT 1;
-- Its rows in `messages`. With none, only its key is remembered.
ALTER TABLE sends ADD COLUMN message_count INTEGER NOT NULL DEFAULT 0;
UPDATE sends SET message_count = (
    SELECT count(*) FROM messages
    WHERE messages.id BETWEEN sends.id AND CAST(sends.id || x'ffffffffffffffff' AS BLOB)
);
CREATE INDEX detailed ON sends (sequence) WHERE message_count > 0;

CREATE TABLE totals (messages INTEGER NOT NULL);
INSERT INTO totals SELECT coalesce(sum(message_count), 0) FROM sends;
CREATE TRIGGER send_added AFTER INSERT ON sends BEGIN
    UPDATE totals SET messages = messages + new.message_count;
END;
CREATE TRIGGER send_trimmed AFTER UPDATE OF message_count ON sends BEGIN
    UPDATE totals SET messages = messages + new.message_count - old.message_count;
END;
CREATE TRIGGER send_removed AFTER DELETE ON sends BEGIN
    UPDATE totals SET messages = messages - old.message_count;
END;

-- Each is empty if it is not known. `zone` is an IANA name.
ALTER TABLE displays ADD COLUMN zone TEXT NOT NULL DEFAULT '';
ALTER TABLE displays ADD COLUMN serial TEXT NOT NULL DEFAULT '';
CREATE INDEX by_serial ON displays (serial) WHERE serial != '';

-- The subject is a hash of the slot and the selector, so a rule takes the place of one for the same displays.
-- `revised` counts the renames that its selector has followed.
CREATE TABLE rules (
    subject BLOB PRIMARY KEY,
    slot    TEXT NOT NULL,
    stamp   INTEGER NOT NULL,
    revised INTEGER NOT NULL,
    rule    TEXT NOT NULL,
    reach   TEXT GENERATED ALWAYS AS (rule ->> 'reach') STORED,
    selector TEXT GENERATED ALWAYS AS (rule ->> 'selector') STORED
) WITHOUT ROWID;

-- Devices that an import has described, and that have yet to join. The subject is a hash of the serial number.
-- `device` is NULL once it has joined or been removed.
CREATE TABLE expected (subject BLOB PRIMARY KEY, device TEXT) WITHOUT ROWID;

-- In microseconds: when the subject last changed, in any home.
ALTER TABLE shared ADD COLUMN stamp INTEGER NOT NULL DEFAULT 0;
-- Counts the changes that displays' slots do not reflect yet.
ALTER TABLE shared ADD COLUMN unreconciled INTEGER NOT NULL DEFAULT 0;
CREATE INDEX to_reconcile ON shared (subject) WHERE unreconciled > 0;
-- When every display's slots are next to be compared with the rules.
ALTER TABLE cms ADD COLUMN review_at INTEGER;
-- When the relay was last found to have lost something, while there were rules.
ALTER TABLE cms ADD COLUMN relay_lost_at INTEGER;

DROP TRIGGER note_change;
CREATE TRIGGER note_change INSTEAD OF INSERT ON changed BEGIN
    INSERT INTO shared (subject, channel, stamp, unreconciled)
    VALUES (new.subject, new.channel, CAST(unixepoch('subsec') * 1000000 AS INTEGER), EXISTS (SELECT 1 FROM rules))
    ON CONFLICT DO UPDATE SET
        changes = changes + 1, stamp = max(stamp + 1, excluded.stamp), unreconciled = unreconciled + excluded.unreconciled;
END;
CREATE TRIGGER rule_added AFTER INSERT ON rules BEGIN INSERT INTO changed VALUES (new.subject, NULL); END;
CREATE TRIGGER rule_changed AFTER UPDATE ON rules BEGIN INSERT INTO changed VALUES (new.subject, NULL); END;
CREATE TRIGGER rule_removed AFTER DELETE ON rules BEGIN DELETE FROM shared WHERE subject = old.subject; END;
CREATE TRIGGER expected_added AFTER INSERT ON expected BEGIN INSERT INTO changed VALUES (new.subject, NULL); END;
CREATE TRIGGER expected_changed AFTER UPDATE ON expected BEGIN INSERT INTO changed VALUES (new.subject, NULL); END;

-- The store's folder on this machine.
ALTER TABLE cms ADD COLUMN store BLOB;
-- The subject is a hash of the release's name.
CREATE TABLE releases (subject BLOB PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
CREATE TRIGGER release_added AFTER INSERT ON releases BEGIN INSERT INTO changed VALUES (new.subject, NULL); END;
CREATE TRIGGER release_changed AFTER UPDATE ON releases BEGIN INSERT INTO changed VALUES (new.subject, NULL); END;

-- Some of the displays that a roll-out has admitted to the rule with this stamp. A change has every display looked at.
CREATE TABLE cohorts (subject BLOB PRIMARY KEY, rule INTEGER NOT NULL, displays TEXT NOT NULL);
CREATE INDEX by_rule ON cohorts (rule);
CREATE TRIGGER cohort_added AFTER INSERT ON cohorts BEGIN
    INSERT INTO changed VALUES (new.subject, NULL);
    UPDATE cms SET review_at = min(coalesce(review_at, 0), 0) - 1;
END;
CREATE TRIGGER cohort_changed AFTER UPDATE ON cohorts BEGIN
    INSERT INTO changed VALUES (new.subject, NULL);
    UPDATE cms SET review_at = min(coalesce(review_at, 0), 0) - 1;
END;

CREATE TABLE rollouts (id BLOB NOT NULL UNIQUE, record TEXT NOT NULL);
-- `batch` is NULL until the display is admitted. `state` and `reason` are as it was last seen.
CREATE TABLE rollout_members (
    rollout    BLOB NOT NULL REFERENCES rollouts (id) ON DELETE CASCADE,
    display    INTEGER NOT NULL,
    batch      INTEGER,
    was_online INTEGER NOT NULL,
    state      TEXT NOT NULL,
    reason     TEXT,
    PRIMARY KEY (rollout, display)
) WITHOUT ROWID;

-- A relay that has this fleet's names is to learn its groups too.
UPDATE cms SET must_retell = 1 WHERE mark > 0 AND EXISTS (SELECT 1 FROM members);
