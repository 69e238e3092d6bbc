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
func unavailable(cause error, mayHaveRun bool) error {
	text := strings.TrimPrefix(cause.Error(), "redis: ")
	err := fmt.Errorf("%w: redis: %s", ratelimit.ErrUnavailable, text)
	if mentions(text, "NOAUTH", "WRONGPASS", "NOPERM", "invalid password", "unauthenticated", "ACL failure", "user executing the script") {
		err = fmt.Errorf("%w: %w", err, fault.ErrRefused)
	}
	if !mayHaveRun {
		err = fmt.Errorf("%w (%w)", err, fault.ErrNotRun)
	}
	return err
}

func timedOut(timeout time.Duration, wasSent bool) error {
	if wasSent {
		return unavailable(fmt.Errorf("no reply within %v", timeout), true)
	}
	return unavailable(fmt.Errorf("no connection within %v; the server is down, or the address or TLS setting is wrong", timeout), false)
}

// isRefusal reports whether Redis answered that it would not run the script, or not
// its first write. Inside a script, some versions put the code mid-sentence.
func isRefusal(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply) &&
		mentions(reply.Error(), "NOAUTH", "unauthenticated", "WRONGPASS", "NOPERM", "READONLY", "OOM ", "LOADING", "BUSY", "MISCONF", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN")
}

func mentions(text string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(text, p) })
}

func unreadable(key string) error {
	return fmt.Errorf("ratelimit: redis key %q holds something other than usage: delete it, or call Reset", key)
}

// joinError returns the error of an operation that ran in parts. It says which part
// failed, and that nothing was charged only if that is so of every part.
func joinError(parts []ratelimit.Op) error {
	failed := slices.IndexFunc(parts, func(op ratelimit.Op) bool { return op.Err != nil })
	if failed < 0 {
		return nil
	}
	err := parts[failed].Err
	mayHaveCharged := func(op ratelimit.Op) bool {
		undone := op.Err == nil && op.Verb < ratelimit.VerbCharge
		return !undone && !errors.Is(op.Err, fault.ErrNotRun)
	}
	if errors.Is(err, fault.ErrNotRun) && slices.ContainsFunc(parts, mayHaveCharged) {
		err = fmt.Errorf("%w: redis: only some of the call's slots answered", ratelimit.ErrUnavailable)
	}
	return &fault.AtKey{Key: parts[failed].Claims[0].Key(), Err: err}
}
