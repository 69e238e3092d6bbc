package ratelimit

import (
	"fmt"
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
	// Concurrency admits Count at a time. A [Ticket] holds its cost in slots until it is ended, and renews
	// them by itself. Period is how long a slot outlives its last renewal, as when its holder has crashed.
	Concurrency
	// BanRecord is for stores, and no Spec may name it. docs/architecture.md gives its rules.
	BanRecord
)

// algorithms says what a [Spec] may hold for each. How each counts is in internal/algo.
var algorithms = [...]struct {
	name                   string
	maxCount               int64
	bucket, queue, slotted bool
}{
	TokenBucket:   {name: "token_bucket", maxCount: maxCount, bucket: true},
	LeakyBucket:   {name: "leaky_bucket", maxCount: maxCount, bucket: true, queue: true},
	FixedWindow:   {name: "fixed_window", maxCount: maxCount},
	SlidingLog:    {name: "sliding_log", maxCount: maxLogCount},
	SlidingWindow: {name: "sliding_window", maxCount: maxCount, slotted: true},
	Concurrency:   {name: "concurrency", maxCount: maxHeldSlots},
}

func (a Algorithm) known() bool { return int(a) < len(algorithms) }

// IsBucket reports whether usage drains steadily, so that places can be booked ahead.
func (a Algorithm) IsBucket() bool { return a.known() && algorithms[a].bucket }

// IsQueue reports whether callers leave one at a time, evenly spaced.
func (a Algorithm) IsQueue() bool { return a.known() && algorithms[a].queue }

// String returns the algorithm's name, such as "token_bucket".
func (a Algorithm) String() string {
	switch {
	case a.known():
		return algorithms[a].name
	case a == BanRecord:
		return "ban_record"
	}
	return fmt.Sprintf("Algorithm(%d)", uint8(a))
}

// MarshalText returns the algorithm's name.
func (a Algorithm) MarshalText() ([]byte, error) {
	if !a.known() {
		return nil, unknownAlgorithm(a.String())
	}
	return []byte(a.String()), nil
}

// UnmarshalText reads an algorithm's name, in any letter case.
func (a *Algorithm) UnmarshalText(text []byte) error {
	for i := range algorithms {
		if strings.EqualFold(algorithms[i].name, string(text)) {
			*a = Algorithm(i)
			return nil
		}
	}
	return unknownAlgorithm(string(text))
}

func unknownAlgorithm(name string) error {
	var names []string
	for i := range algorithms {
		names = append(names, algorithms[i].name)
	}
	return invalid("Algorithm %q: must be one of %s", name, strings.Join(names, ", "))
}
