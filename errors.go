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
	// ErrUnavailable reports that the store could not answer.
	ErrUnavailable = errors.New("ratelimit: store unavailable")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w %s", ErrInvalid, fmt.Sprintf(format, args...))
}
