package api

import (
	"cmp"
	"math"
	"net/http"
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
	Cost       *cost            `json:"cost"`
	MaxWait    string           `json:"max_wait"`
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
	}
	return wait, nil
}
