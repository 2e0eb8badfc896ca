// The parts of the API's replies that the map reads; proto/isoline/v1 defines them.
// Times are RFC 3339 text, and 64-bit numbers are text too.

/**
 * @typedef {{cluster: string, revision: string, time?: string, stale: boolean, staleReason: string}} Basis
 * @typedef {{kind: string, namespace: string, name: string}} Key
 * @typedef {{name: string, level: string, value: string, path: string}} DomainReference
 * @typedef {{nodes: number, gpus: number, freeGpus: number, cpuMillis: string, freeCpuMillis: string,
 *   memoryBytes: string, freeMemoryBytes: string, heldNodes: number, unavailableGpus: number}} Usage
 *
 * @typedef {DomainReference & {parent: string, within: string, nodes: string[], usage: Usage}} Domain
 * @typedef {{basis: Basis, domains: Domain[], overlays: Domain[], total: Usage, unplacedNodes?: string[]}} Tree
 * @typedef {"NODE_STATE_READY" | "NODE_STATE_CORDONED" | "NODE_STATE_HELD" | "NODE_STATE_NOT_READY"} NodeState
 * @typedef {{state: NodeState, taint: string, rules: string[]}} NodeStateCause
 * @typedef {{name: string, state: NodeState, causes: NodeStateCause[], gpus: number, freeGpus: number}} MapNode
 * @typedef {{tree: Tree, nodes: MapNode[]}} ClusterMap
 *
 * @typedef {{reason: string, object?: Key, message: string}} Problem
 * @typedef {{failure: {target: Key, summary: string, error: string}, since: string}} FailingWrite
 * @typedef {{basis: Basis, watcher?: object, writer?: object, paused: boolean, pendingWrites: number, problems: Problem[],
 *   problemCount: number, failingWrites: FailingWrite[], failingWriteCount: number, earliestTime?: string}} ClusterStatus
 * @typedef {{basis: Basis, writes: {target: Key, summary: string, waitsFor: string}[], writeCount: number}} Diff
 *
 * @typedef {{key: string, value: string, effect: string}} Taint
 * @typedef {{namespace: string, name: string, consumers: string[], adminAccess: boolean, consumedCapacity: Record<string, string>}} DeviceClaim
 * @typedef {{driver: string, pool: string, name: string, gpu: string, partition: boolean, product: string, state: string,
 *   attributes: Record<string, string>, capacity: Record<string, string>, taints: Taint[], claims: DeviceClaim[]}} NodeDevice
 * @typedef {{labels: Record<string, string>, taints: Taint[], usage: Usage, devices: NodeDevice[]}} NodeSummary
 * @typedef {{namespace: string, name: string, phase: string, gpus: number, cpuMillis: string, memoryBytes: string}} NodePod
 * @typedef {{name: string, storageClass: string, capacityBytes: string, phase: string, claim: string,
 *   local: boolean, attached: boolean, inUse: boolean}} NodeVolume
 * @typedef {{node: NodeSummary, conditions: {type: string, status: string}[], pods: NodePod[], volumes: NodeVolume[]}} NodeDetail
 * @typedef {{condition: {type: string, requiredStatus: string}, met: boolean, current?: {status: string}}} ConditionResult
 * @typedef {{rule: string, state: string, dryRun: boolean, conditions: ConditionResult[], since?: string, pendingWrite: string}} Verdict
 *
 * @typedef {{key: Key, type: string, fields: {path: string, before?: string, after?: string}[]}} Change
 * @typedef {{target: Key, summary: string, outcome?: {result: string, error: string}, traceId: string}} Write
 * @typedef {{time: string, traceId: string, changes: Change[], causes: Change[], writes: {write: Write}[],
 *   omittedChanges: number, omittedWrites: number}} HistoryEntry
 * @typedef {{cluster: string, entries: HistoryEntry[], nextPageToken: string, earliestTime: string,
 *   gangSummary?: {runs: {endTime?: string}[]}}} History
 *
 * @typedef {{domain?: DomainReference, need: number, fits: number, causes: {cause: {message: string}, nodes: number}[],
 *   nodesAwaitingReadiness: number}} Shortfall
 * @typedef {{role: string, rank: number, node: string, name: string}} Pod
 * @typedef {{basis: Basis, verdict: string, summary: string, domain?: DomainReference, shortfalls: Shortfall[],
 *   notEvaluated: string[], warnings: string[]}} ClusterPlacement
 * @typedef {{placed: boolean, cluster: string, pods: Pod[], clusters: ClusterPlacement[]}} Placement
 * @typedef {{cluster: string, namespace: string, name: string, kind: string, state: string, message: string, position: number,
 *   createTime?: string, estimatedStartTime?: string, size: number, bound: number, nodes: string[], shortfalls: Shortfall[], pods: Pod[]}} Gang
 *
 * @typedef {{level: string, domains: number, fewest: number}} Span
 * @typedef {{cluster: string, namespace: string, kind: string, name: string, pods: number, gpus: number, priority: number,
 *   schedulerName: string, startTime?: string, spans: Span[], independent: boolean, nodeNames: string[]}} Workload
 * @typedef {{priority?: number, gpus: number, lostGpuSeconds: string, pods: number}} PlanCost
 * @typedef {{namespace: string, name: string, node: string, toNode: string}} Eviction
 * @typedef {{namespace: string, kind: string, name: string, pods: number, allPods: number, cost?: PlanCost, runsAgain: boolean, summary: string}} Victim
 * @typedef {{feasible: boolean, proven: boolean, basis?: Basis, summary: string, pods: Pod[], evictions: Eviction[], victims: Victim[],
 *   cost?: PlanCost, blockers: {subject: string, message: string}[], notEvaluated: string[], warnings: string[]}} Plan
 */

/**
 * Reply gives the type of each method's reply.
 * @typedef {{
 *   "TopologyService/GetMap": {clusters: ClusterMap[]},
 *   "TopologyService/GetStatus": {clusters: ClusterStatus[]},
 *   "TopologyService/GetDiff": {clusters: Diff[]},
 *   "TopologyService/GetNode": NodeDetail,
 *   "ReadinessService/GetReadiness": {nodes: {rules: Verdict[]}[]},
 *   "HistoryService/GetHistory": History,
 *   "PlacementService/Place": Placement,
 *   "GangService/ListGangs": {gangs: Gang[], nextPageToken: string},
 *   "AuditService/ListWorkloads": {workloads: Workload[]},
 *   "PlanService/PlanPreemption": Plan,
 *   "PlanService/PlanDefragmentation": Plan,
 *   "PlanService/PlanDrain": Plan,
 * }} Reply
 */

export {};
