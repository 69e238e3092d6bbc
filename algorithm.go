package ratelimit

import (
	"fmt"
	"slices"
	"strings"
)

// Algorithm is the rule by which usage stops counting.
type Algorithm uint8

const (
	// TokenBucket admits up to Burst at once and refills at Count per Period.
	// A fresh key can therefore spend nearly Burst + Count in its first period.
	TokenBucket Algorithm = iota
	// LeakyBucket lets callers leave evenly, Count per Period, from a queue of
	// Burst. Reserve and Wait fill the queue; Allow passes only when it is empty.
	LeakyBucket
	// FixedWindow admits Count in each window, aligned to the Unix epoch.
	// Twice that can pass around the edge between two windows.
	FixedWindow
	// SlidingLog admits Count in any span of Period, by remembering every charge.
	SlidingLog
	// SlidingWindow approximates SlidingLog with one counter for each of Slots slots.
	SlidingWindow
)

var algorithmNames = []string{"token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_window"}

// IsBucket reports whether usage drains steadily, so that places can be booked ahead.
func (a Algorithm) IsBucket() bool { return a <= LeakyBucket }

// String returns the algorithm's name, such as "token_bucket".
func (a Algorithm) String() string {
	if a > SlidingWindow {
		return fmt.Sprintf("Algorithm(%d)", uint8(a))
	}
	return algorithmNames[a]
}

// MarshalText returns the algorithm's name.
func (a Algorithm) MarshalText() ([]byte, error) {
	if a > SlidingWindow {
		return nil, unknownAlgorithm(a.String())
	}
	return []byte(a.String()), nil
}

// UnmarshalText reads an algorithm's name, in any letter case.
func (a *Algorithm) UnmarshalText(text []byte) error {
	i := slices.Index(algorithmNames, strings.ToLower(string(text)))
	if i < 0 {
		return unknownAlgorithm(string(text))
	}
	*a = Algorithm(i)
	return nil
}

func unknownAlgorithm(name string) error {
	return invalid("Algorithm %q: must be one of %s", name, strings.Join(algorithmNames, ", "))
}
