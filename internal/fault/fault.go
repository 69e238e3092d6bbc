// Package fault marks a store's errors with what a wrapping store needs to know of them.
package fault

import "errors"

// ErrRefused marks a failure that waiting will not cure.
var ErrRefused = errors.New("the password is wrong, or the ACL forbids the call")

// AtKey is an error that came from the server that holds Key.
type AtKey struct {
	Key string
	Err error
}

func (e *AtKey) Error() string { return e.Err.Error() }
func (e *AtKey) Unwrap() error { return e.Err }
