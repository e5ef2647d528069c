-- The files in the library that the agent knows. Size and time tell that one is untouched, without reading it.
CREATE TABLE files (
    name           TEXT PRIMARY KEY,
    -- Stands for the content: a hash, or the time at which the source made it.
    token          TEXT NOT NULL,
    size           INTEGER NOT NULL,
    modified_ns    INTEGER NOT NULL,
    -- False for a file that was found there with the right content. That is never deleted.
    is_ours        INTEGER NOT NULL,
    unwanted_since INTEGER
) WITHOUT ROWID;

-- What a source remembers from one collection to the next, as JSON.
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
