package ratelimit

import (
	"errors"
	"fmt"
)

// Errors from this module wrap these values. Match them with [errors.Is].
var (
	// ErrInvalid reports a limit or a call outside the stated bounds.
	ErrInvalid = errors.New("ratelimit: invalid")
	// ErrLimited reports that Wait cannot get a turn: the queue is full, or the deadline is too near.
	ErrLimited = errors.New("ratelimit: limit exceeded")
	// ErrTooLarge reports that Wait was given a cost that exceeds the capacity.
	ErrTooLarge = errors.New("ratelimit: cost exceeds capacity")
	// ErrLost reports that a ticket's slots have lapsed, or were reset, so that others may have them now.
	ErrLost = errors.New("ratelimit: slots lost")
	// ErrUnavailable reports that the store could not answer.
	ErrUnavailable = errors.New("ratelimit: store unavailable")
	// ErrBusy comes with ErrUnavailable from a store that is answering, but has too much
	// waiting. A fallback refuses such a call, and does not decide it locally.
	ErrBusy = errors.New("too many calls are waiting")
	// ErrNotRun comes with a store's error if the operation certainly changed nothing.
	ErrNotRun = errors.New("nothing was charged")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w %s", ErrInvalid, fmt.Sprintf(format, args...))
}
