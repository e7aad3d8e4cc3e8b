"""The database's format. Step N of `MIGRATIONS` takes a home from version N - 1 to N.

A released step is never edited: a change is a new step at the end.
"""

from typing import Final

# These columns say whether a project, task or session is shown, archived or deleted. visibility.py copies
# both times to all rows beneath it, so no query reads a row's owners, and an index can skip the hidden rows.
_VISIBILITY: Final = """
    is_archived_itself INTEGER NOT NULL DEFAULT 0,
    archived_at INTEGER,
    purge_requested_at INTEGER,
    visibility TEXT AS (
        CASE WHEN purge_requested_at NOT NULL THEN 'deleted'
             WHEN archived_at NOT NULL THEN 'archived'
             ELSE 'shown' END
    )
"""

# The search index's tables are derived from the log, and are rebuilt if they are damaged.
# A released text never changes, so this one still calls store/search.py by its old name.
SEARCH_TABLES: Final = """
-- What search covers. `seq` is the event that has the text, and `key` is its row in the index.
CREATE TABLE search_texts (
    key INTEGER PRIMARY KEY,
    session_key INTEGER NOT NULL,
    opened_seq INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (session_key, opened_seq)
);
-- Each part has tables of its own, which store/search/parts.py makes.
CREATE TABLE search_index_parts (number INTEGER PRIMARY KEY, needs_merge INTEGER NOT NULL);
"""

_VERSION_1: Final = f"""
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO counters VALUES ('revision', 0);

-- Providers that were added, and changes to the built-in ones.
CREATE TABLE providers (id TEXT PRIMARY KEY, kind TEXT NOT NULL, name TEXT, config TEXT NOT NULL);

CREATE TABLE projects (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    trusted INTEGER NOT NULL DEFAULT 0,
    directory TEXT,  -- Set if it was made for a session that named only its cwd.
    revision INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    {_VISIBILITY}
);
CREATE INDEX projects_listed ON projects (visibility);
CREATE INDEX projects_by_directory ON projects (directory, visibility);

CREATE TABLE repos (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    path TEXT NOT NULL UNIQUE,
    revision INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL
);

CREATE TABLE project_repos (
    project_id TEXT NOT NULL REFERENCES projects (id) ON DELETE CASCADE,
    repo_id TEXT NOT NULL REFERENCES repos (id) ON DELETE CASCADE,
    UNIQUE (project_id, repo_id)
);
CREATE INDEX project_repos_by_repo ON project_repos (repo_id);

CREATE TABLE tasks (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    project_id TEXT NOT NULL REFERENCES projects (id),
    parent_id TEXT REFERENCES tasks (id),
    title TEXT NOT NULL,
    description TEXT,
    status TEXT NOT NULL DEFAULT 'todo',
    priority INTEGER NOT NULL DEFAULT 0,
    position INTEGER NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    {_VISIBILITY}
);
CREATE INDEX tasks_listed ON tasks (visibility, position);
CREATE INDEX tasks_by_status ON tasks (status, visibility, position);
CREATE INDEX tasks_by_project ON tasks (project_id, visibility, position);
CREATE INDEX tasks_by_parent ON tasks (parent_id, visibility, position);
CREATE INDEX tasks_by_column ON tasks (project_id, status, visibility, position);
CREATE INDEX tasks_among_siblings ON tasks (project_id, parent_id, position);

CREATE TABLE working_dirs (
    task_id TEXT NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
    path TEXT NOT NULL,
    repo_id TEXT REFERENCES repos (id) ON DELETE SET NULL,
    UNIQUE (task_id, path)
);
CREATE INDEX working_dirs_by_repo ON working_dirs (repo_id) WHERE repo_id NOT NULL;

CREATE TABLE labels (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    project_id TEXT NOT NULL REFERENCES projects (id),
    name TEXT NOT NULL,
    color TEXT,
    revision INTEGER NOT NULL DEFAULT 0,
    purge_requested_at INTEGER
);
CREATE INDEX labels_by_project ON labels (project_id);

CREATE TABLE task_labels (
    task_id TEXT NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
    label_id TEXT NOT NULL REFERENCES labels (id) ON DELETE CASCADE,
    UNIQUE (task_id, label_id)
);
CREATE INDEX task_labels_by_label ON task_labels (label_id);

CREATE TABLE worktrees (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    task_id TEXT NOT NULL REFERENCES tasks (id),
    project_id TEXT NOT NULL,
    repo_id TEXT NOT NULL,
    repo_path TEXT NOT NULL,  -- Its own copy: the repo may be forgotten while this waits for the reaper.
    path TEXT NOT NULL,
    branch TEXT NOT NULL,
    is_in_use INTEGER NOT NULL DEFAULT 0,  -- From when git has made it until its work is saved.
    revision INTEGER NOT NULL DEFAULT 0,
    purge_requested_at INTEGER
);
CREATE INDEX worktrees_by_task ON worktrees (task_id);
CREATE INDEX worktrees_by_repo ON worktrees (repo_id);

CREATE TABLE sessions (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    task_id TEXT REFERENCES tasks (id),  -- Only a draft has no task and no project.
    project_id TEXT REFERENCES projects (id),
    is_draft INTEGER NOT NULL DEFAULT 0,  -- A fork or an import that is still being built.
    provider_id TEXT NOT NULL,
    cwd TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'idle',
    title TEXT,  -- The user's, which outranks the next.
    suggested_title TEXT,  -- The agent's, or else the start of the first prompt.
    model TEXT,
    config TEXT NOT NULL,
    mcp_servers TEXT NOT NULL,
    provider_session_id TEXT,
    fork_at TEXT,  -- Set until the agent has branched that conversation into one of this session's own.
    inherited_seq INTEGER,  -- The log up to here was copied, and its agent needs a transcript of it.
    imported_from TEXT,  -- The conversation in the agent's own files that it was made from.
    indexed_seq INTEGER NOT NULL DEFAULT 0,  -- How far the search index has read its log.
    last_run_id TEXT,
    last_seq INTEGER NOT NULL DEFAULT 0,
    plan_seq INTEGER NOT NULL DEFAULT 0,  -- The latest plan.updated and context.updated, for snapshots.
    context_seq INTEGER NOT NULL DEFAULT 0,
    has_background_work INTEGER NOT NULL DEFAULT 0,
    queue_held INTEGER NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    {_VISIBILITY}
);
CREATE INDEX sessions_awake ON sessions (status) WHERE status = 'idle' AND last_run_id IS NOT NULL;
CREATE INDEX sessions_listed ON sessions (visibility, updated_at);
CREATE INDEX sessions_by_cwd ON sessions (cwd, visibility, updated_at);
CREATE INDEX sessions_by_project ON sessions (project_id, visibility, updated_at);
CREATE INDEX sessions_by_task ON sessions (task_id, visibility, updated_at);

CREATE VIEW live_projects AS SELECT * FROM projects WHERE purge_requested_at IS NULL;
CREATE VIEW live_tasks AS SELECT * FROM tasks WHERE purge_requested_at IS NULL;
CREATE VIEW live_sessions AS SELECT * FROM sessions WHERE purge_requested_at IS NULL;
CREATE VIEW live_labels AS SELECT * FROM labels WHERE purge_requested_at IS NULL;
CREATE VIEW live_worktrees AS SELECT * FROM worktrees WHERE purge_requested_at IS NULL AND is_in_use;
CREATE VIEW live_repos AS SELECT * FROM repos;

CREATE TABLE runs (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    session_id TEXT NOT NULL REFERENCES sessions (id),
    kind TEXT NOT NULL,
    status TEXT NOT NULL,
    after_seq INTEGER NOT NULL,  -- Runs never overlap, so an event's seq is its sessionSeq less this.
    started_at INTEGER NOT NULL,
    completed_at INTEGER,
    error TEXT,
    usage TEXT,
    provider_session_id TEXT,  -- With the checkpoint: where a fork of this run branches.
    checkpoint TEXT
);
CREATE INDEX runs_by_session ON runs (session_id, key);
CREATE INDEX runs_open ON runs (session_id) WHERE status = 'running';

-- A rowid table: with bodies of a kilobyte it is three times quicker and smaller than one without.
CREATE TABLE events (
    session_key INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    type TEXT NOT NULL,
    opened_seq INTEGER,
    tier INTEGER NOT NULL,  -- 0: semantic. 1: a delta. 2: semantic, and it settles its item's deltas.
    closed_item TEXT,  -- On the row that ends a message or a request, which one it was.
    body BLOB NOT NULL,  -- The whole event, as the MessagePack that clients are sent.
    UNIQUE (session_key, seq)
);
CREATE INDEX events_settling ON events (session_key, opened_seq) WHERE tier = 2;

-- Messages, tool calls, requests and control commands that have begun and not ended.
CREATE TABLE open_items (
    session_key INTEGER NOT NULL,
    opened_seq INTEGER NOT NULL,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    role TEXT,
    parent_id TEXT,
    tool_call_id TEXT,
    is_background INTEGER NOT NULL,
    is_denied INTEGER NOT NULL,
    name TEXT,
    tool_kind TEXT,
    title TEXT,
    PRIMARY KEY (session_key, opened_seq)
) WITHOUT ROWID;


-- What search covers. `seq` is the event that has the text, and `key` is its row in the index.
CREATE TABLE search_texts (
    key INTEGER PRIMARY KEY,
    session_key INTEGER NOT NULL,
    opened_seq INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (session_key, opened_seq)
);
CREATE VIRTUAL TABLE search_index USING fts5(
    folded, tokenize = 'trigram case_sensitive 1', detail = none, content = '', contentless_delete = 1
);
INSERT INTO search_index (search_index, rank) VALUES ('deletemerge', 30);  -- How much may be stale, in %.

CREATE TABLE queued_prompts (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    session_id TEXT NOT NULL REFERENCES sessions (id),
    text TEXT NOT NULL,
    parts TEXT,
    client_message_id TEXT
);
CREATE INDEX queued_prompts_by_session ON queued_prompts (session_id, key);

CREATE TABLE uploads (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES sessions (id),
    mime_type TEXT NOT NULL,
    size INTEGER NOT NULL
);
CREATE INDEX uploads_by_session ON uploads (session_id);

CREATE TABLE idempotency_keys (
    key TEXT PRIMARY KEY,
    digest BLOB NOT NULL,
    entity_id TEXT NOT NULL,
    created_at INTEGER NOT NULL
);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);

CREATE TABLE agent_processes (tag TEXT PRIMARY KEY, pid INTEGER, started_at REAL);
"""

_VERSION_2: Final = """
-- A session's options by their wire names, so that a new one needs no column.
ALTER TABLE sessions ADD COLUMN options TEXT NOT NULL DEFAULT '{}';
UPDATE sessions SET options =
    json_object('model', model, 'sessionConfig', json(config), 'mcpServers', json(mcp_servers));
ALTER TABLE sessions DROP COLUMN model;
ALTER TABLE sessions DROP COLUMN config;
ALTER TABLE sessions DROP COLUMN mcp_servers;

ALTER TABLE sessions ADD COLUMN has_scheduled_work INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN memo TEXT NOT NULL DEFAULT '{}';  -- The dialect's own.
UPDATE sessions SET memo = json_object('folder', cwd)
    WHERE provider_session_id NOT NULL AND provider_id NOT IN ('claude-code', 'codex');
ALTER TABLE sessions ADD COLUMN resumes_at INTEGER;  -- When an automatic prompt is due.
ALTER TABLE sessions ADD COLUMN resumes_queue INTEGER;  -- Whether the queue then goes on.
ALTER TABLE sessions ADD COLUMN automatic_turns INTEGER NOT NULL DEFAULT 0;  -- Since the user's last prompt.
ALTER TABLE sessions ADD COLUMN turn_options TEXT;  -- Those of the last turn, unless the user stopped it.
ALTER TABLE sessions ADD COLUMN is_prompt_given INTEGER;  -- Whether that turn reached the agent.
CREATE INDEX sessions_due ON sessions (resumes_at) WHERE resumes_at NOT NULL;
CREATE INDEX sessions_scheduled ON sessions (id) WHERE has_scheduled_work;
ALTER TABLE runs ADD COLUMN output TEXT;
ALTER TABLE runs ADD COLUMN interrupted_by TEXT;
ALTER TABLE queued_prompts ADD COLUMN options TEXT NOT NULL DEFAULT '{}';

-- What was allowed for a session, in its dialect's terms. It holds only in the folder where it was given.
CREATE TABLE grants (
    session_key INTEGER NOT NULL REFERENCES sessions (key) ON DELETE CASCADE,
    cwd TEXT NOT NULL,
    rule TEXT NOT NULL,
    UNIQUE (session_key, cwd, rule)
);

CREATE TABLE waiting_events (
    session_key INTEGER NOT NULL REFERENCES sessions (key) ON DELETE CASCADE,
    body BLOB NOT NULL
);
CREATE INDEX waiting_events_by_session ON waiting_events (session_key);

ALTER TABLE repos ADD COLUMN setup TEXT;
ALTER TABLE repos ADD COLUMN teardown TEXT;
ALTER TABLE repos ADD COLUMN copy TEXT;
ALTER TABLE worktrees ADD COLUMN base_ref TEXT;
ALTER TABLE worktrees ADD COLUMN base_commit TEXT;  -- Stands in for a base_ref that is gone.
ALTER TABLE worktrees ADD COLUMN setup TEXT;
ALTER TABLE worktrees ADD COLUMN warnings TEXT;
CREATE INDEX worktrees_by_path ON worktrees (path);
CREATE INDEX worktrees_unwanted ON worktrees (id) WHERE purge_requested_at NOT NULL OR NOT is_in_use;
CREATE INDEX labels_deleted ON labels (id) WHERE purge_requested_at NOT NULL;
CREATE INDEX projects_by_name ON projects (name);

-- What a task's next worktree of the same repository takes over.
CREATE TABLE removed_worktrees (
    task_id TEXT NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
    repo_path TEXT NOT NULL,
    path TEXT NOT NULL,
    branch TEXT NOT NULL,
    base_ref TEXT,
    saved_ref TEXT,
    UNIQUE (task_id, repo_path)
);

-- The first format left deleted text in its pages.
INSERT INTO counters VALUES ('needs_rewrite', EXISTS (SELECT 1 FROM sessions));

-- SEARCH_TABLES take their place.
DROP TABLE IF EXISTS search_index;
DROP TABLE IF EXISTS search_texts;
UPDATE sessions SET indexed_seq = 0;

-- A folder with no session is the daemon's to remove only if it is named here. Any other may be an app's,
-- or belong to a later copy of this database.
CREATE TABLE reaped_sessions (id BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER session_reaped AFTER DELETE ON sessions
    BEGIN INSERT OR IGNORE INTO reaped_sessions VALUES (unhex(old.id)); END;

ALTER TABLE tasks ADD COLUMN titled_after TEXT;  -- The session whose title it took.
UPDATE tasks SET titled_after = (
    SELECT id FROM sessions WHERE task_id = tasks.id AND (
        tasks.title = suggested_title
        OR tasks.title = title AND tasks.created_at >= created_at - 10  -- It was made for that session.
    )
);

ALTER TABLE agent_processes ADD COLUMN session_id TEXT;
ALTER TABLE agent_processes ADD COLUMN sightings TEXT NOT NULL DEFAULT '[]';

ALTER TABLE projects ADD COLUMN metadata TEXT;
ALTER TABLE tasks ADD COLUMN metadata TEXT;
ALTER TABLE sessions ADD COLUMN metadata TEXT;
ALTER TABLE sessions ADD COLUMN read_seq INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN forked_from TEXT;
ALTER TABLE sessions ADD COLUMN is_ephemeral INTEGER AS (options ->> 'ephemeral' IS 1);
CREATE INDEX sessions_ephemeral ON sessions (id) WHERE is_ephemeral;

-- Runs that begin before this number were copied by a fork or an import, and so are older than their session.
ALTER TABLE sessions ADD COLUMN copied_seq INTEGER NOT NULL DEFAULT 0;
UPDATE sessions SET copied_seq = ifnull(
    (SELECT min(after_seq) FROM runs WHERE session_id = sessions.id AND started_at >= created_at), last_seq
);

-- The sum over a session's own runs, so that a list of sessions reads no run.
ALTER TABLE sessions ADD COLUMN usage TEXT;
CREATE TRIGGER usage_summed AFTER UPDATE OF usage ON runs WHEN new.usage NOT NULL BEGIN
    UPDATE sessions SET usage = (
        SELECT json_group_object(key, iif(key = 'costUsd', round(sum, 10), CAST(sum AS INTEGER))) FROM (
            SELECT key, min(total(value), 1e15) AS sum FROM (
                SELECT key, value FROM json_each(sessions.usage)
                UNION ALL SELECT key, value FROM json_each(new.usage)
            ) GROUP BY key
        )
    ) WHERE id = new.session_id AND NOT is_draft AND new.after_seq >= copied_seq;
END;
UPDATE runs SET usage = usage;  -- For the trigger.

-- Set on a rewind's own run: what lies between this and its after_seq has left the conversation.
ALTER TABLE runs ADD COLUMN rewound_to_seq INTEGER;
CREATE INDEX runs_rewinding ON runs (session_id) WHERE rewound_to_seq NOT NULL;
CREATE TABLE run_changes (
    run_id TEXT NOT NULL UNIQUE REFERENCES runs (id) ON DELETE CASCADE,
    record BLOB,  -- See snapshots/records.py.
    problem TEXT  -- Why it has no record.
);

ALTER TABLE runs ADD COLUMN is_compacted INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_to_compact ON runs (completed_at) WHERE completed_at NOT NULL AND NOT is_compacted;
"""

_VERSION_3: Final = """
-- The files in file-snapshots/ that a run's record names. The daemon fills it in for older records.
CREATE TABLE run_blobs (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    blob BLOB NOT NULL,
    PRIMARY KEY (run_id, blob)
) WITHOUT ROWID;
CREATE INDEX run_blobs_by_blob ON run_blobs (blob);

ALTER TABLE queued_prompts ADD COLUMN queued_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE queued_prompts ADD COLUMN not_before INTEGER;
ALTER TABLE queued_prompts ADD COLUMN position INTEGER;  -- NULL, and so last, until a prompt is moved.

-- A session stands in line for its automatic prompt, or else for the queued prompt that has waited longest.
ALTER TABLE sessions ADD COLUMN queue_key INTEGER;  -- That prompt's key.
ALTER TABLE sessions ADD COLUMN queue_since INTEGER;  -- When it was queued, or its not_before if later.
UPDATE sessions SET queue_since = 0, queue_key = (
    SELECT min(key) FROM queued_prompts WHERE session_id = sessions.id
) WHERE id IN (SELECT session_id FROM queued_prompts);
ALTER TABLE sessions ADD COLUMN in_line_since INTEGER AS (
    CASE WHEN visibility != 'shown' OR status = 'active' THEN NULL
         WHEN resumes_at NOT NULL THEN resumes_at
         WHEN NOT queue_held THEN queue_since END
);
CREATE INDEX sessions_in_line ON sessions (in_line_since, queue_key) WHERE in_line_since NOT NULL;
DROP INDEX sessions_due;
-- An archived session has no automatic prompt, or restoring it would start its agent unasked.
UPDATE sessions SET resumes_at = NULL, turn_options = NULL WHERE archived_at NOT NULL;

CREATE INDEX sessions_by_status ON sessions (status, visibility, updated_at);

-- What each run used of each model on each day. It outlives sessions, so it has no foreign key and no text
-- of theirs. An unknown model is '', and the cost is NULL if neither the agent nor a price has given one.
CREATE TABLE usage_ledger (
    run BLOB NOT NULL,
    day TEXT NOT NULL,
    model TEXT NOT NULL,
    project TEXT,
    provider TEXT NOT NULL,
    began_at INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cost REAL,
    UNIQUE (run, day, model)
);
CREATE INDEX usage_by_time ON usage_ledger (began_at);
CREATE INDEX usage_by_project ON usage_ledger (project, began_at);
INSERT INTO usage_ledger
    SELECT unhex(runs.id), date(completed_at / 1000, 'unixepoch', 'localtime'), '', project_id, provider_id,
        completed_at, ifnull(runs.usage ->> 'inputTokens', 0), ifnull(runs.usage ->> 'outputTokens', 0),
        ifnull(runs.usage ->> 'cachedTokens', 0), runs.usage ->> 'costUsd'
    FROM runs JOIN sessions ON sessions.id = session_id
    WHERE runs.usage NOT NULL AND completed_at NOT NULL
        AND sessions.usage NOT NULL AND after_seq >= copied_seq  -- Not a copy, nor an abandoned draft's.
    ORDER BY runs.key;

-- A copy of the `[prices]` in config.toml, made when the daemon starts.
CREATE TABLE prices (model TEXT PRIMARY KEY, input REAL, cached REAL, output REAL) WITHOUT ROWID;

-- A run's usage now changes while it is open, so the session's sum takes the difference.
ALTER TABLE runs ADD COLUMN model TEXT;
DROP TRIGGER usage_summed;
CREATE TRIGGER usage_summed AFTER UPDATE OF usage ON runs WHEN new.usage IS NOT old.usage BEGIN
    UPDATE sessions SET usage = (
        SELECT json_group_object(key, iif(key = 'costUsd', sum, CAST(sum AS INTEGER))) FROM (
            SELECT key, round(min(total(value), 1e15), 10) AS sum FROM (
                SELECT key, value FROM json_each(sessions.usage)
                UNION ALL SELECT key, value FROM json_each(new.usage)
                UNION ALL SELECT key, -value FROM json_each(old.usage)
            ) GROUP BY key HAVING sum > 0
        )
    ) WHERE id = new.session_id AND NOT is_draft AND new.after_seq >= copied_seq;
END;
"""

MIGRATIONS: Final = (_VERSION_1, _VERSION_2 + SEARCH_TABLES, _VERSION_3)
