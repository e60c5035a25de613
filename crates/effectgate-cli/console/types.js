// The shapes of the gate's replies. Only the type checker reads this file.

/** @import { Literal } from "./json.js" */

/** @typedef {null | boolean | number | string | Literal | Json[] | JsonObject} Json */
/** @typedef {{[key: string]: Json}} JsonObject */
/** @typedef {number | Literal} Amount */

/**
 * @typedef {object} Me
 * @property {string} name
 * @property {string | null} tenant Null for the operator, who sees every tenant.
 * @property {boolean} admin
 * @property {string[]} tenants
 * @property {{name: string, tenant: string}[]} agents
 */

/** @typedef {{count: number, from: string[] | null}} Quorum */
/** @typedef {{id: string, state: string, summary: string}} EarlierCall */
/** @typedef {{by: string, via?: string | null}} Vote */
/** @typedef {{digest: string, expires_at: string, decided_by: string[], votes: Vote[], voided: number, shortfall?: string, quorums?: Quorum[], repeats?: EarlierCall}} Approval */
/** @typedef {{code: string, message: string, hint?: string | null, retry_after?: number | null}} Problem */
/** @typedef {{method: string, url: string, headers: JsonObject, body: Json}} HttpRequest */
/** @typedef {{status: number | null, body: Json, truncated: boolean, note?: string}} Result */
/** @typedef {{outcome: string, evidence: string, by: string, via?: string, reason: string | null}} Resolution */

/**
 * @typedef {object} Review What the gate itself says about a call.
 * @property {string} title
 * @property {string} summary
 * @property {string | null} why
 * @property {Json} rule
 * @property {string | null} level
 * @property {string | null} effect
 * @property {Json} [confirmation]
 * @property {boolean} [is_diff] The confirmation is the gate's own `FileChanges`.
 * @property {boolean} [is_push] The call is a push, and any confirmation is a `PushReview`.
 * @property {boolean} may_grant
 * @property {boolean} may_raise
 */

/**
 * @typedef {object} ChangedFile
 * @property {string} path
 * @property {"added" | "modified" | "deleted"} status
 * @property {string[] | null} [diff] The lines of a unified diff.
 */

/** @typedef {ChangedFile & {bytes: number, sha256: string, is_executable: boolean}} FileChange */

/**
 * @typedef {object} FileChanges
 * @property {FileChange[]} files
 * @property {string[]} skipped
 * @property {{path: string, error_code: string}[]} failed
 */

/**
 * @typedef {object} RefUpdate
 * @property {string} ref
 * @property {string} old
 * @property {string} new
 * @property {"create" | "update" | "force" | "delete"} kind
 * @property {true} [unverified]
 */

/** @typedef {{id: string, author: string, date: string | null, message: string}} Commit */
/** @typedef {{count: number, commits: Commit[]}} Commits */
/** @typedef {ChangedFile & {becomes?: "file" | "executable" | "link" | "submodule"}} PushedFile */
/** @typedef {{files: PushedFile[], has_more_files: boolean}} PushChanges */
/** @typedef {RefUpdate & {added: Commits | null, dropped: Commits | null, changes: PushChanges | null}} ReviewedUpdate */
/** @typedef {{updates: ReviewedUpdate[], more_updates: number}} PushReview */

/**
 * @typedef {object} Call
 * @property {string} id
 * @property {string} tool
 * @property {string} agent
 * @property {string} tenant
 * @property {string} state
 * @property {string} delivery
 * @property {boolean} [possibly_effective]
 * @property {string} created_at
 * @property {Approval | null} approval
 * @property {Problem | null} error
 * @property {Result | null} [result]
 * @property {JsonObject} [arguments]
 * @property {HttpRequest} [request]
 * @property {Review} [review]
 * @property {Resolution} [resolution]
 * @property {string} [run]
 * @property {string} [follows]
 * @property {string} [followed_by]
 * @property {{id: string, step: number}} [plan]
 */

/**
 * @typedef {object} Plan
 * @property {string} id
 * @property {string} agent
 * @property {string} [tenant]
 * @property {string} state
 * @property {string} created_at
 * @property {"gate" | "agent"} run
 * @property {boolean} read_only
 * @property {Approval} approval
 * @property {Record<"requests" | "bytes_out" | "bytes_in" | "deadline", Amount | null>} budget
 * @property {Record<"requests" | "bytes_out" | "bytes_in", Amount>} used
 * @property {number} steps
 * @property {number} done
 * @property {Call[]} [calls]
 * @property {Problem | null} error
 */

/** @typedef {Call | Plan} Item Something that a person may have to decide. */
/** @typedef {{calls: Call[], plans: Plan[], more: boolean}} Inbox */
/** @typedef {{at: string, action: string, by: string | null, via?: string, why: string | null}} Moment */
/** @typedef {{timeline: Moment[], similar: Call[]}} Past */
/** @typedef {{hour: string, state: string, count: number}} Outcome */
/** @typedef {{uses: number, ttl: string, when?: string, raise?: true}} GrantTerms */

/**
 * @typedef {object} Schema As much of JSON Schema as the console reads.
 * @property {string | string[]} [type]
 * @property {string} [title]
 * @property {string} [description]
 * @property {Json[]} [enum]
 * @property {Json} [default]
 * @property {Amount} [minimum]
 * @property {Amount} [maximum]
 * @property {number} [minLength]
 * @property {number} [maxLength]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 * @property {Schema} [items]
 */

/** @typedef {{question: string, choices?: string[], schema?: Schema}} Question */

/**
 * @typedef {object} Tool
 * @property {string} name
 * @property {string} summary
 * @property {string | null} level Null if it is computed from the arguments.
 * @property {string} effect
 * @property {string | null} method
 * @property {string | null} path
 */

/** @typedef {Tool & {description: string, input_schema: Schema, example: Json}} ToolDetail */

/**
 * @typedef {object} Preview
 * @property {"allow" | "ask" | "deny" | null} decision
 * @property {string} [message]
 * @property {{path: string, message: string}[]} errors
 * @property {HttpRequest | null} request
 */

/**
 * @typedef {object} Grant
 * @property {string} id
 * @property {string} tenant
 * @property {string} agent
 * @property {string | null} tool Null if it raises the agent's level.
 * @property {string | null} level
 * @property {string | null} when
 * @property {number} uses
 * @property {number} uses_left
 * @property {string} state
 * @property {string} expires_at
 * @property {string} by
 * @property {string} call
 */

/**
 * @typedef {object} Budget
 * @property {number} rule
 * @property {string | null} name
 * @property {string} tenant
 * @property {string[] | null} tools
 * @property {string[] | null} agents
 * @property {string | null} sum Null if it counts calls.
 * @property {Amount} max
 * @property {Amount} used
 * @property {Amount} left
 * @property {number} per Seconds.
 * @property {"ask" | "deny"} over
 */

/** @typedef {{name: string, sha256: string, size_bytes: number}} Artifact */

/**
 * @typedef {object} Run Lists leave out `goal`, `input` and `output`.
 * @property {string} id
 * @property {string} agent
 * @property {string} tenant
 * @property {string} state
 * @property {string | null} goal
 * @property {Json} input Or the arguments of `tool`.
 * @property {string | null} tool Set if it is a schedule's single call.
 * @property {string | null} schedule
 * @property {string | null} ceiling Set if it is unattended.
 * @property {string} created_at
 * @property {string} deadline
 * @property {number} attempts
 * @property {Record<"calls" | "writes", Amount | null>} budget
 * @property {Record<"calls" | "writes", number>} used
 * @property {Artifact[]} artifacts
 * @property {Json} output
 * @property {Problem | null} refusal
 * @property {Problem | null} error
 */

/**
 * @typedef {object} RunMoment
 * @property {number} number
 * @property {string} at
 * @property {string} kind
 * @property {number} attempt
 * @property {string | null} name
 * @property {string | null} detail
 * @property {string | null} call
 * @property {boolean} [possibly_effective]
 * @property {string | null} sha256
 * @property {Json} payload
 */

/** @typedef {{moments: RunMoment[], state: string, has_more: boolean}} RunTimeline */

/**
 * @typedef {object} Schedule Lists leave out `goal`, `input` and `arguments`.
 * @property {string} id
 * @property {string | null} name
 * @property {string} agent
 * @property {string} tenant
 * @property {string} state
 * @property {boolean} replayed
 * @property {string | null} at
 * @property {string | null} every
 * @property {string | null} cron
 * @property {string} timezone
 * @property {string | null} goal
 * @property {Json} input
 * @property {string | null} tool
 * @property {Json} arguments
 * @property {string} ceiling
 * @property {string | null} next_at
 * @property {string | null} last_run
 * @property {number} fired
 * @property {number} skipped
 * @property {string} created_by
 * @property {string} created_at
 */

/**
 * @typedef {object} Visit One showing of a page.
 * @property {Me} me
 * @property {string} id The last part of the path, for pages that show one thing.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Aborted when the person leaves.
 * @property {(path: string) => void} navigate
 */

/**
 * @typedef {object} ToolChange
 * @property {string} tenant
 * @property {string} tool
 * @property {string} digest
 * @property {string} since
 * @property {{path: string, pinned: unknown, offered: unknown}[]} differences
 */

export {};
