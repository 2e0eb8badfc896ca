-- +goose Up

-- Every commit locks its cluster's row, which orders the cluster's log. The large
-- tables have no foreign keys: they are written only under that lock.
CREATE TABLE clusters (
    id           integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name         text COLLATE "C" NOT NULL UNIQUE,
    uid          text NOT NULL,                  -- of the kube-system namespace
    revision     bigint NOT NULL DEFAULT 0,
    entry        bigint NOT NULL DEFAULT 0,      -- entries.id at that revision
    decisions    bigint NOT NULL DEFAULT 0,
    committed_at timestamptz NOT NULL DEFAULT now(),
    earliest     bigint NOT NULL DEFAULT 0,      -- the oldest revision that the log can rebuild
    run          text NOT NULL DEFAULT '',       -- with sequence, the watcher's last stored batch
    sequence     bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

CREATE TABLE leases (
    cluster_id integer NOT NULL REFERENCES clusters ON DELETE CASCADE,
    role       text NOT NULL CHECK (role IN ('watcher', 'writer')),
    token      bigint NOT NULL,                  -- random, one per session
    instance   text NOT NULL,
    version    text NOT NULL,
    features   integer[] NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (cluster_id, role)
) WITH (fillfactor = 20);

-- The current facts.
CREATE TABLE facts (
    cluster_id integer NOT NULL,
    kind       text COLLATE "C" NOT NULL,
    namespace  text COLLATE "C" NOT NULL,
    name       text COLLATE "C" NOT NULL,
    revision   bigint NOT NULL,                  -- when it last changed
    digest     bigint NOT NULL,
    uid        text NOT NULL,
    labels     jsonb NOT NULL,
    summary    jsonb,                            -- the columns of the views below
    fact       bytea NOT NULL,                   -- an isoline.v1.Fact
    PRIMARY KEY (cluster_id, kind, namespace, name)
) WITH (fillfactor = 85);

-- The log: one entry per revision, with its changes and writes.
CREATE TABLE entries (
    cluster_id   integer NOT NULL,
    revision     bigint NOT NULL,
    id           bigint NOT NULL,                -- random
    decisions    bigint NOT NULL,
    committed_at timestamptz NOT NULL,           -- rises with revision
    traceparent  text NOT NULL,
    PRIMARY KEY (cluster_id, revision)
);
CREATE INDEX entries_by_time ON entries (cluster_id, committed_at);

-- The state at a revision is each key's last change up to it. Trimming therefore
-- keeps the last change before clusters.earliest of each fact that then existed.
CREATE TABLE changes (
    cluster_id integer NOT NULL,
    kind       text COLLATE "C" NOT NULL,
    namespace  text COLLATE "C" NOT NULL,
    name       text COLLATE "C" NOT NULL,
    revision   bigint NOT NULL,
    fact       bytea,                            -- null for a removal
    PRIMARY KEY (cluster_id, kind, namespace, name, revision)
);
CREATE INDEX changes_by_revision ON changes (cluster_id, revision);

CREATE TABLE writes (
    cluster_id     integer NOT NULL,
    revision       bigint NOT NULL,
    ordinal        integer NOT NULL,
    kind           text COLLATE "C" NOT NULL,
    namespace      text COLLATE "C" NOT NULL,
    name           text COLLATE "C" NOT NULL,
    cause_revision bigint NOT NULL,
    write          bytea NOT NULL,               -- an isoline.v1.Write
    PRIMARY KEY (cluster_id, revision, ordinal)
);

-- Lists each write under its target, and under every other object that it is about.
CREATE TABLE concerns (
    cluster_id     integer NOT NULL,
    kind           text COLLATE "C" NOT NULL,
    namespace      text COLLATE "C" NOT NULL,
    name           text COLLATE "C" NOT NULL,
    revision       bigint NOT NULL,              -- with ordinal, the write
    ordinal        integer NOT NULL,
    cause_revision bigint NOT NULL,
    first_revision bigint NOT NULL,              -- with last_revision, the changes that it may answer
    last_revision  bigint NOT NULL,
    PRIMARY KEY (cluster_id, kind, namespace, name, revision, ordinal)
);
CREATE INDEX concerns_by_revision ON concerns (cluster_id, revision);

-- The times when no watcher held a cluster's lease, but for one that has not ended.
CREATE TABLE absences (
    cluster_id integer NOT NULL REFERENCES clusters ON DELETE CASCADE,
    began_at   timestamptz NOT NULL,
    ended_at   timestamptz NOT NULL,
    PRIMARY KEY (cluster_id, began_at)
);

-- The views are the supported way to read the database.
CREATE VIEW nodes AS
SELECT c.name AS cluster, f.name, f.uid, f.labels,
       (f.summary ->> 'ready')::boolean AS ready,
       (f.summary ->> 'unschedulable')::boolean AS unschedulable,
       f.summary -> 'allocatable' AS allocatable,
       f.revision
FROM facts f JOIN clusters c ON c.id = f.cluster_id
WHERE f.kind = 'node';

CREATE VIEW pods AS
SELECT c.name AS cluster, f.namespace, f.name, f.uid, f.labels,
       f.summary ->> 'node' AS node,
       f.summary ->> 'phase' AS phase,
       f.summary -> 'requests' AS requests,
       f.revision
FROM facts f JOIN clusters c ON c.id = f.cluster_id
WHERE f.kind = 'pod';

CREATE VIEW volumes AS
SELECT c.name AS cluster, f.name, f.uid, f.labels,
       f.summary ->> 'storage_class' AS storage_class,
       (f.summary ->> 'capacity_bytes')::bigint AS capacity_bytes,
       f.summary ->> 'phase' AS phase,
       f.summary ->> 'claim_namespace' AS claim_namespace,
       f.summary ->> 'claim_name' AS claim_name,
       f.revision
FROM facts f JOIN clusters c ON c.id = f.cluster_id
WHERE f.kind = 'persistentvolume';

CREATE VIEW change_log AS
SELECT c.name AS cluster, e.revision, e.committed_at, nullif(split_part(e.traceparent, '-', 2), '') AS trace_id,
       h.kind, h.namespace, h.name, h.fact IS NULL AS removed
FROM changes h JOIN entries e USING (cluster_id, revision) JOIN clusters c ON c.id = h.cluster_id
WHERE h.revision > c.earliest;

CREATE VIEW write_log AS
SELECT c.name AS cluster, e.revision, e.committed_at, w.kind, w.namespace, w.name, w.cause_revision
FROM writes w JOIN entries e USING (cluster_id, revision) JOIN clusters c ON c.id = w.cluster_id;
