package accesslog

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/decisionlog"
)

// jsonLine has the fields of both Caddy's log and the decision log.
type jsonLine struct {
	TS      moment `json:"ts"`
	Logger  string `json:"logger"`
	UserID  string `json:"user_id"`
	Request struct {
		RemoteIP string         `json:"remote_ip"`
		ClientIP string         `json:"client_ip"`
		Method   string         `json:"method"`
		Host     string         `json:"host"`
		URI      string         `json:"uri"`
		Headers  jsontext.Value `json:"headers"`
	} `json:"request"`

	Time       moment            `json:"time"`
	Outcome    string            `json:"outcome"`
	Attributes map[string]string `json:"attributes"`
	Cost       int64             `json:"cost"`
	Costs      map[string]int64  `json:"costs"`
	Skipped    int64             `json:"skipped"`
}

// moment is microseconds since the Unix epoch, or 0 if a line's time cannot be read.
type moment int64

// UnmarshalJSON reads RFC 3339, or a Unix time in seconds, milliseconds or nanoseconds.
func (m *moment) UnmarshalJSON(text []byte) error {
	if n, err := strconv.ParseFloat(string(text), 64); err == nil {
		for n > 1e11 {
			n /= 1000
		}
		*m = moment(math.Round(max(n, 0) * 1e6))
	}
	for _, layout := range [...]string{time.RFC3339, "2006-01-02T15:04:05.999Z0700"} {
		if text[0] != '"' {
			break
		}
		if t, err := time.Parse(layout, strings.Trim(string(text), `"`)); err == nil {
			*m = moment(t.UnixMicro())
			break
		}
	}
	return nil
}

var (
	errJSON         = errors.New("it is not whole JSON, or a field has another type than in Caddy's log and the decision log")
	errNotAccess    = errors.New("it is JSON, but neither one of Caddy's access entries nor a decision")
	errJSONTime     = errors.New("its time is neither RFC 3339 nor a Unix time")
	errNoAttributes = errors.New("it is a decision for Envoy, which has no attributes")

	lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
)

func (p *parser) parseJSON(e *Entry, text string) error {
	var line jsonLine
	if json.Unmarshal([]byte(text), &line, lenient) != nil || line.Cost < 0 {
		return errJSON
	}
	isAccess := line.Request.Method != "" && (line.Logger == "" || strings.HasPrefix(line.Logger, "http.log.access"))
	switch e.At = int64(cmp.Or(line.TS, line.Time)); {
	case !isAccess && line.Outcome == "":
		return errNotAccess
	case e.At == 0:
		return errJSONTime
	case isAccess:
		e.wholeSecond = e.At%1e6 == 0
		return p.addCaddys(e, &line)
	case line.Attributes == nil:
		return errNoAttributes
	}
	for name, value := range line.Attributes {
		p.add(e, name, value)
	}
	for _, cost := range line.Costs {
		if cost < 0 {
			return errJSON
		}
	}
	e.Cost, e.Costs, e.Skipped = line.Cost, line.Costs, line.Skipped
	e.OfDecisionLog, e.WasAllowed = true, line.Outcome == decisionlog.Allowed
	return nil
}

func (p *parser) addCaddys(e *Entry, line *jsonLine) error {
	r := &line.Request
	p.add(e, "method", r.Method)
	p.add(e, "host", r.Host)
	p.add(e, "header.host", r.Host)
	if p.add(e, "path", r.URI); line.UserID != "" {
		p.add(e, "user", line.UserID)
	}
	peer := cmp.Or(r.ClientIP, r.RemoteIP)
	isForwarded := bytes.Contains(r.Headers, []byte(`"X-Forwarded-For"`)) && p.mayBeProxy(peer)
	var headers http.Header
	if r.Headers != nil && (p.wantsHeaders || isForwarded) && json.Unmarshal(r.Headers, &headers, lenient) != nil {
		return errJSON
	}
	for name, values := range headers {
		if len(values) > 0 && values[0] != "REDACTED" { // as Caddy writes credentials
			p.add(e, "header."+strings.ToLower(name), values[0])
		}
	}
	p.addClient(e, peer, strings.Join(headers.Values("X-Forwarded-For"), ","))
	return nil
}
