// Package ratelimit decides whether a request may go ahead, in one process or
// across a fleet that shares a quota.
//
// A [Limit] says how much is allowed per period. A [Claim] asks for some of it on
// behalf of a key. A [Limiter] puts claims to a [Store] and returns a [Decision], or for a
// whole [Request] a [Ticket].
// The stores are in their own packages: local keeps usage in memory, redislimit
// keeps it in Redis, and fallback and lease wrap another store.
//
// A denial is an answer, never an error. Any key, and any cost of 0 or more, is valid.
package ratelimit
