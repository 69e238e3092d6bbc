// Package accesslog reads requests from logs, in the order of their times: nginx's and Apache's common
// and combined formats, Caddy's JSON, and ratelimitd's own decision log.
package accesslog

import (
	"errors"
	"strings"

	"github.com/ratelimit/ratelimit/internal/clientip"
)

// Entry is one request.
type Entry struct {
	// At is in microseconds since the Unix epoch. Requests that a log puts in one whole second are spread evenly over it.
	At         int64
	Attributes []Attribute
	Cost       int64
	Costs      map[string]int64

	// OfDecisionLog says that the decision log wrote it, WasAllowed with what outcome, and Skipped after leaving out how many.
	OfDecisionLog, WasAllowed bool
	Skipped                   int64

	wholeSecond bool
	from        *source
	number      int64 // in the order read
}

// Attribute is one of a request's, as forward auth would have it.
type Attribute struct{ Name, Value string }

// parser reads lines, and keeps only the attributes that are wanted.
type parser struct {
	wanted       map[string]bool
	wantsHeaders bool
	proxies      *clientip.Resolver

	// UntrustedProxy is a private address that forwarded for others, and was taken for the client all the same.
	UntrustedProxy string

	lastStamp string // most lines have the same as the one before
	lastTime  int64
}

func (p *parser) add(e *Entry, name, value string) {
	if p.wanted[name] {
		e.Attributes = append(e.Attributes, Attribute{name, value})
	}
}

var (
	errUnknownFormat = errors.New("it is in none of the formats: common, combined, Caddy's JSON, the decision log")
	errLoneCR        = errors.New("it has a carriage return within it; lines must end in LF or CRLF")
)

func (p *parser) parse(line string) (*Entry, error) {
	e := &Entry{Cost: 1, Attributes: make([]Attribute, 0, min(len(p.wanted), 8))}
	switch {
	case strings.Contains(line, "\r"):
		return nil, errLoneCR
	case strings.HasPrefix(line, "{"):
		return e, p.parseJSON(e, line)
	}
	return e, p.parseCommon(e, line)
}
