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
