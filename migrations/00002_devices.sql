-- +goose Up

-- The extended resources and DRA drivers that count as GPUs where a cluster's settings name
-- none, or name "default". A test keeps it equal to the service's own list.
-- The driver of a resource is the one that publishes the same GPUs.
CREATE TABLE default_accelerators (name text PRIMARY KEY, driver text NOT NULL);
INSERT INTO default_accelerators
SELECT unnest(resources || driver), driver FROM (VALUES
    ('gpu.nvidia.com'::text, ARRAY['nvidia.com/gpu']),
    ('gpu.amd.com', ARRAY['amd.com/gpu']),
    ('gpu.intel.com', ARRAY['gpu.intel.com/i915', 'gpu.intel.com/xe']),
    ('gaudi.intel.com', ARRAY['habana.ai/gaudi']),
    ('tpu.google.com', ARRAY['google.com/tpu']),
    ('neuron.aws.com', ARRAY['aws.amazon.com/neuron'])) AS v (driver, resources);

-- One row for each cluster. The names include 'default' if the defaults apply.
CREATE VIEW internal_accelerators AS
SELECT c.id AS cluster_id, c.name AS cluster,
       CASE WHEN 'default' = ANY (s.names) THEN s.names || ARRAY(SELECT name FROM default_accelerators) ELSE s.names END AS names
FROM clusters c, LATERAL (
    SELECT ARRAY(SELECT jsonb_array_elements_text(coalesce(
        (SELECT f.summary -> 'accelerators' FROM facts f WHERE f.cluster_id = c.id AND f.kind = 'settings' LIMIT 1), '["default"]'))) AS names
    OFFSET 0) s
OFFSET 0;

CREATE VIEW device_claims AS
SELECT c.name AS cluster, d.driver, d.pool, d.device, f.namespace, f.name AS claim,
       ARRAY(SELECT jsonb_array_elements_text(f.summary -> 'consumers')) AS consumers, d.admin_access, f.revision
FROM facts f JOIN clusters c ON c.id = f.cluster_id,
     jsonb_to_recordset(f.summary -> 'devices') AS d (driver text, pool text, device text, admin_access boolean)
WHERE f.kind = 'resourceclaim';

-- Postgres cannot estimate how many rows JSON holds, and might join them in quadratic time.
-- So these views bring rows together by grouping.
CREATE VIEW devices AS
WITH parts AS (
    SELECT f.cluster_id, f.summary ->> 'driver' AS driver, f.summary ->> 'pool' AS pool, f.summary -> 'devices' AS devices, NULL AS used,
           rank() OVER (PARTITION BY f.cluster_id, f.summary ->> 'driver', f.summary ->> 'pool' ORDER BY (f.summary ->> 'generation')::bigint DESC) AS age
    FROM facts f WHERE f.kind = 'resourceslice'
    UNION ALL
    SELECT f.cluster_id, d.driver, d.pool, NULL, d.device, 1
    FROM facts f, jsonb_to_recordset(f.summary -> 'devices') AS d (driver text, pool text, device text, admin_access boolean)
    WHERE f.kind = 'resourceclaim' AND NOT d.admin_access
), pools AS (
    SELECT cluster_id, driver, pool,
           jsonb_path_query_array(jsonb_agg(devices) FILTER (WHERE devices IS NOT NULL), '$[*][*]') AS devices,
           array_remove(array_agg(used), NULL) AS used
    FROM parts WHERE age = 1 GROUP BY cluster_id, driver, pool
), rules AS MATERIALIZED (
    -- Only those that select by name, and keep claims away, have a summary.
    SELECT f.cluster_id, f.summary ->> 'driver' AS driver, f.summary ->> 'pool' AS pool, f.summary ->> 'device' AS device
    FROM facts f WHERE f.kind = 'devicetaintrule' AND f.summary IS NOT NULL
)
SELECT a.cluster, d.node, p.driver, p.pool, d.name, d.attributes, d.capacity,
       CASE WHEN NOT g.counts THEN NULL WHEN d.role = 'whole' THEN d.name ELSE coalesce((
           SELECT w.name
           FROM unnest(d.gpu_ids) WITH ORDINALITY AS i (id, place), jsonb_to_recordset(p.devices) AS w (name text, node text, role text, gpu_ids text[])
           WHERE w.role = 'whole' AND i.id = ANY (w.gpu_ids) AND w.node IS NOT DISTINCT FROM d.node
           ORDER BY i.place LIMIT 1), d.gpu_ids[1]) END AS gpu,
       g.counts AND d.role = 'partition' AS is_partition,
       d.name = ANY (p.used) AS in_use,
       coalesce(d.tainted, false) OR EXISTS (
           SELECT FROM rules r WHERE r.cluster_id = p.cluster_id
           AND (coalesce(r.driver, p.driver), coalesce(r.pool, p.pool), coalesce(r.device, d.name)) = (p.driver, p.pool, d.name)) AS tainted
FROM pools p JOIN internal_accelerators a USING (cluster_id),
     jsonb_to_recordset(p.devices) AS d (name text, node text, attributes jsonb, capacity jsonb, role text, named_as_gpu boolean, gpu_ids text[], tainted boolean),
     LATERAL (SELECT d.role IS NOT NULL AND (p.driver = ANY (a.names) OR d.named_as_gpu AND 'default' = ANY (a.names)) AS counts) g;

-- A node that both advertises GPUs and publishes them in slices is taken to describe the same ones twice,
-- unless they are of two known vendors.
CREATE VIEW node_gpus AS
WITH amounts AS (
    SELECT a.cluster, CASE f.kind WHEN 'node' THEN f.name ELSE f.summary ->> 'node' END AS node, r.key AS resource,
           coalesce(sum(r.value::numeric) FILTER (WHERE f.kind = 'node'), 0) AS allocatable,
           coalesce(sum(r.value::numeric) FILTER (WHERE f.kind = 'pod'), 0) AS requested,
           bool_or(r.key = ANY (a.names)) AS counts
    FROM facts f JOIN internal_accelerators a USING (cluster_id), jsonb_each_text(coalesce(f.summary -> 'allocatable', f.summary -> 'requests')) r
    WHERE (f.kind = 'node' OR f.kind = 'pod' AND f.summary ->> 'phase' NOT IN ('Succeeded', 'Failed')) AND r.key LIKE '%/%'
    GROUP BY 1, 2, 3
), advertised AS (
    -- Neuron's device plugin hands out the same chips under two more names.
    SELECT *, CASE WHEN resource = 'aws.amazon.com/neuron' THEN coalesce(chips_by_alias, 0) ELSE 0 END AS by_alias
    FROM (
        SELECT *, sum(ceil(least(requested, allocatable) * chips / allocatable))
                  FILTER (WHERE resource IN ('aws.amazon.com/neuroncore', 'aws.amazon.com/neurondevice')) OVER (PARTITION BY cluster, node) AS chips_by_alias
        FROM (SELECT *, max(allocatable) FILTER (WHERE resource = 'aws.amazon.com/neuron') OVER (PARTITION BY cluster, node) AS chips
              FROM amounts WHERE allocatable > 0) with_chips) with_aliases
), parts AS (
    SELECT cluster, name AS node, true AS is_node, NULL AS accelerator, 0 AS advertised, 0 AS published, 0 AS unavailable FROM nodes
    UNION ALL
    SELECT cluster, node, false, resource, allocatable, 0, least(requested + by_alias, allocatable) FROM advertised WHERE counts
    UNION ALL
    SELECT cluster, node, false, driver, 0, 1, bool_or(in_use OR tainted)::int FROM devices WHERE gpu IS NOT NULL GROUP BY cluster, node, driver, pool, gpu
), by_vendor AS (
    SELECT cluster, node, bool_or(is_node) AS is_node, v.driver,
           sum(advertised) AS advertised, sum(published) AS published, sum(unavailable) AS unavailable
    FROM parts LEFT JOIN default_accelerators v ON v.name = accelerator GROUP BY cluster, node, v.driver
), totals AS (
    SELECT cluster, node, sum(unavailable) AS unavailable,
           greatest(sum(advertised), sum(published), sum(greatest(advertised, published)) FILTER (WHERE driver IS NOT NULL)) AS gpus
    FROM by_vendor GROUP BY cluster, node HAVING bool_or(is_node)
)
SELECT cluster, node, least(gpus, 4294967295)::bigint AS gpus, least(greatest(gpus - unavailable, 0), 4294967295)::bigint AS free_gpus
FROM totals;
