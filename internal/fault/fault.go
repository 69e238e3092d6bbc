// Package fault marks a store's errors with what a wrapping store needs to know of them.
package fault

import "errors"

var (
	// ErrNotRun marks an operation that certainly changed nothing. Without it, one may have.
	ErrNotRun = errors.New("nothing was charged")
	// ErrRefused marks a failure that waiting will not cure.
	ErrRefused = errors.New("the password is wrong, or the ACL forbids the call")
)
