package redislimit

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
)

// unavailable wraps why Redis gave no decision. The cause is kept as text, so that a
// timeout inside go-redis does not pass for the end of the caller's own context.
func unavailable(cause error) error {
	text := strings.TrimPrefix(cause.Error(), "redis: ")
	err := fmt.Errorf("%w: redis: %s", ratelimit.ErrUnavailable, text)
	if mentions(text, "NOAUTH", "WRONGPASS", "NOPERM", "invalid password", "unauthenticated", "ACL failure", "user executing the script") {
		err = fmt.Errorf("%w: %w", err, fault.ErrRefused)
	}
	return err
}

func silence(timeout time.Duration, wasSent bool) error {
	if wasSent {
		return unavailable(fmt.Errorf("no reply within %v", timeout))
	}
	return unavailable(fmt.Errorf("no connection within %v; the server is down or stalled, or the address or TLS setting is wrong", timeout))
}

// notRunError is a cause, marked with [ratelimit.ErrNotRun].
type notRunError struct{ cause error }

func notRun(cause error) error { return &notRunError{cause} }

func (e *notRunError) Error() string   { return fmt.Sprintf("%v (%v)", e.cause, ratelimit.ErrNotRun) }
func (e *notRunError) Unwrap() []error { return []error{e.cause, ratelimit.ErrNotRun} }

// causeOf returns why an operation failed, without what became of it.
func causeOf(err error) error {
	if pending, ok := errors.AsType[*ratelimit.Pending](err); ok {
		return pending.Err
	}
	if marked, ok := errors.AsType[*notRunError](err); ok {
		return marked.cause
	}
	return err
}

// isReply reports whether a command's result came from the server.
func isReply(err error) bool {
	_, fromServer := errors.AsType[redis.Error](err)
	return err == nil || fromServer
}

func isCrossSlot(err error) bool { return mentions(err.Error(), "CROSSSLOT") }

// isRefusal reports whether Redis answered that it would not run the script, or not
// its first write. Inside a script, some versions put the code mid-sentence.
func isRefusal(err error) bool {
	return isReply(err) &&
		mentions(err.Error(), "NOAUTH", "unauthenticated", "WRONGPASS", "NOPERM", "READONLY", "OOM ", "LOADING", "BUSY", "MISCONF", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN")
}

func mentions(text string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(text, p) })
}

func unreadable(key string) error {
	return fmt.Errorf("ratelimit: redis key %q holds something other than usage: delete it, or call Reset", key)
}
