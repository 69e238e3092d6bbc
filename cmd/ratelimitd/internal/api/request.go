package api

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
)

const (
	maxAttributes = 64
	maxName       = 256
	maxValue      = 8 << 10
)

type request struct {
	Attributes map[string]Value `json:"attributes"`
	prices     `json:",inline"`
	MaxWait    string `json:"max_wait"`
	UpTo       bool   `json:"up_to"`
}

type prices struct {
	Cost  *cost            `json:"cost"`
	Costs map[string]*cost `json:"costs"`
}

// read checks the costs against those that a policy names. otherwise is the cost if none is given.
func (p *prices) read(known []string, otherwise int64) (costs policy.Costs, err error) {
	if costs.Rest, err = p.Cost.or(otherwise); err != nil || len(p.Costs) == 0 {
		return costs, err
	}
	costs.Named = make(map[string]int64, len(p.Costs))
	for written, amount := range p.Costs {
		name := strings.ToLower(written)
		switch _, twice := costs.Named[name]; {
		case !slices.Contains(known, name):
			return costs, web.Errorf(http.StatusBadRequest, "no limit has the cost %.200q; the policy's costs are %q", written, known)
		case twice:
			return costs, web.Errorf(http.StatusBadRequest, "cost %q is given twice, in different letter case", written)
		case amount == nil || *amount < 0:
			return costs, web.Errorf(http.StatusBadRequest, "cost %q must be a number, and not negative", written)
		}
		costs.Named[name] = int64(*amount)
	}
	return costs, nil
}

// BadRequest makes the policy's complaint about a request a 400. It passes nil on.
func BadRequest(err error) error {
	if err == nil {
		return nil
	}
	return web.Errorf(http.StatusBadRequest, "%v", err)
}

// ask reads a body, and returns what it says and what that asks of the limiter.
func (s *server) ask(w http.ResponseWriter, r *http.Request, verb ratelimit.Verb) (asked *policy.Asked, claims ratelimit.Request, err error) {
	var req request
	if err := web.Read(w, r, &req); err != nil {
		return nil, claims, err
	}
	p := s.Policy()
	attributes, badAttribute := ReadAttributes(req.Attributes)
	costs, badCost := req.read(p.Costs, 1)
	maxWait, badWait := req.maxWait(verb)
	if err := cmp.Or(badAttribute, badCost, badWait); err != nil {
		return nil, claims, err
	}
	asked = &policy.Asked{Policy: p, Attributes: attributes, Costs: costs}
	claims, err = asked.Request(s.Overrides)
	claims.Verb, claims.MaxQueue, claims.UpTo = verb, maxWait, req.UpTo
	if len(claims.Claims) == 1 && claims.Claims[0].Limit().Algorithm().IsBucket() {
		claims.MaxWait = maxWait
	} else if waitsHere := CountQueues(claims.Claims) > 1; waitsHere {
		claims.MaxQueue = min(maxWait, s.LongestHold())
	}
	return asked, claims, BadRequest(err)
}

// CountQueues returns how many of some claims are on leaky buckets. Under several, a request is held before it is answered.
func CountQueues(claims []ratelimit.Claim) (n int) {
	for _, c := range claims {
		if c.Limit().Algorithm().IsQueue() {
			n++
		}
	}
	return n
}

// Value is an attribute's value. An id or a flag counts as its text, and null as no attribute.
type Value struct {
	text   string
	isNull bool
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (v *Value) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	token, err := decoder.ReadToken()
	if err != nil {
		return err
	}
	kind := token.Kind()
	v.text, v.isNull = token.String(), kind == 'n'
	if mayBeRounded := kind == '0' && strings.ContainsAny(v.text, ".eE"); mayBeRounded || kind == '{' || kind == '[' {
		return web.MustBe("a string, a whole number in digits, true, false or null")
	}
	return nil
}

// cost is a whole number. Many languages write one as 1.0 or 1e3.
type cost int64

func (c *cost) UnmarshalJSON(text []byte) error {
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		f, err := strconv.ParseFloat(string(text), 64)
		if err != nil || f != math.Trunc(f) || math.Abs(f) > 1<<53 {
			return web.MustBe("a whole number that fits 64 bits")
		}
		n = int64(f)
	}
	*c = cost(n)
	return nil
}

// ReadAttributes checks the attributes of a request, and spells them for the policy.
func ReadAttributes(given map[string]Value) (policy.Attributes, error) {
	if len(given) > maxAttributes {
		return nil, web.Errorf(http.StatusBadRequest, "there are %d attributes, and at most %d are allowed", len(given), maxAttributes)
	}
	attributes := make(policy.Attributes, len(given))
	for name, value := range given {
		switch {
		case len(name) > maxName:
			return nil, web.Errorf(http.StatusBadRequest, "an attribute's name is longer than %d bytes", maxName)
		case value.isNull:
			continue
		case len(value.text) > maxValue:
			return nil, web.Errorf(http.StatusBadRequest, "attribute %q is longer than %d bytes", name, maxValue)
		}
		if _, twice := attributes[strings.ToLower(name)]; twice {
			return nil, web.Errorf(http.StatusBadRequest, "attribute %q is given twice, in different letter case", name)
		}
		attributes.Set(name, value.text)
	}
	return attributes, nil
}

func (c *cost) or(otherwise int64) (int64, error) {
	switch {
	case c == nil:
		return otherwise, nil
	case *c < 0:
		return 0, web.Errorf(http.StatusBadRequest, "cost must not be negative")
	}
	return int64(*c), nil
}

func (r *request) maxWait(verb ratelimit.Verb) (time.Duration, error) {
	wait, err := time.ParseDuration(cmp.Or(r.MaxWait, "0"))
	switch {
	case err != nil || wait < 0:
		return 0, web.Errorf(http.StatusBadRequest, `max_wait must be a duration such as "250ms" or "2s"`)
	case wait > 0 && verb != ratelimit.VerbAllow:
		return 0, web.Errorf(http.StatusBadRequest, "max_wait applies only to /v1/allow")
	case r.UpTo && (wait > 0 || verb != ratelimit.VerbAllow):
		return 0, web.Errorf(http.StatusBadRequest, "up_to applies only to /v1/allow, and without max_wait")
	}
	return wait, nil
}
