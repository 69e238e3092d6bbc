package accesslog

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

const commonTime = "02/Jan/2006:15:04:05 -0700"

var (
	errTime    = errors.New("its time is not like [10/Oct/2026:13:55:36 +0000]")
	errRequest = errors.New(`its request is not like "GET /path HTTP/1.1"`)
	errCut     = errors.New("it ends before its status")
)

// parseCommon reads `[host:port] address ident user [time] "request" status bytes ["referer" "agent" ["forwarded for"]]`, and ignores what follows.
func (p *parser) parseCommon(e *Entry, line string) error {
	before, rest, found := strings.Cut(line, `] "`)
	open := strings.LastIndex(before, " [")
	if !found || open < 0 {
		return errUnknownFormat
	}
	if stamp := before[open+2:]; stamp != p.lastStamp {
		at, err := time.Parse(commonTime, stamp)
		if err != nil {
			return errTime
		}
		p.lastStamp, p.lastTime = stamp, at.UnixMicro()
	}
	e.At, e.wholeSecond = p.lastTime, true
	peer, forwarded, ok := p.parseClient(e, before[:open])
	if !ok {
		return errUnknownFormat
	}

	request, rest, _ := cutQuoted(rest)
	method, target, _ := strings.Cut(request, " ")
	if protocol := strings.LastIndex(target, " HTTP/"); protocol >= 0 {
		target = target[:protocol]
	}
	switch status, _, _ := strings.Cut(strings.TrimLeft(rest, " "), " "); {
	case len(status) != 3:
		return errCut
	case target == "" || strings.ContainsFunc(method, func(r rune) bool { return r < '!' || r > '~' }):
		return errRequest
	}
	p.add(e, "method", method)
	p.add(e, "path", target)

	for _, name := range [...]string{"header.referer", "header.user-agent"} {
		_, rest, _ = strings.Cut(rest, `"`)
		var value string
		if value, rest, found = cutQuoted(rest); found && value != "-" {
			p.add(e, name, value)
		}
	}
	if _, rest, _ = strings.Cut(rest, `"`); forwarded == "" {
		forwarded, _, _ = cutQuoted(rest)
	}
	p.addClient(e, peer, forwarded)
	return nil
}

// cutQuoted reads up to a closing quote, and undoes nginx's and Apache's escapes.
func cutQuoted(text string) (value, rest string, found bool) {
	escaped := false
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			escaped = true
			i++
		case '"':
			if value = text[:i]; escaped {
				if plain, err := strconv.Unquote(`"` + value + `"`); err == nil {
					value = plain
				}
			}
			return value, text[i+1:], true
		}
	}
	return "", "", false
}
