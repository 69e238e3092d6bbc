// Package fault marks a store's errors with what a wrapping store needs to know of them.
package fault

import (
	"errors"

	"github.com/ratelimit/ratelimit"
)

// ErrRefused marks a failure that waiting will not cure.
var ErrRefused = errors.New("the password is wrong, or the ACL forbids the call")

// At is an error that came from the server that holds Claim's key.
type At struct {
	Claim ratelimit.Claim
	Err   error
}

func (e *At) Error() string { return e.Err.Error() }
func (e *At) Unwrap() error { return e.Err }
