// Package web holds what the service's HTTP handlers share: JSON in and out, and tokens.
package web

import (
	"bytes"
	"cmp"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ratelimit/ratelimit"
)

// MaxBody is the most bytes in a request's body.
const MaxBody = 64 << 10

// Problem is an error that a client is told of, and the body that tells it.
type Problem struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (p *Problem) Error() string { return p.Message }

// Errorf returns a [Problem].
func Errorf(status int, format string, args ...any) error {
	return &Problem{status, fmt.Sprintf(format, args...)}
}

// Handler is a handler that returns what went wrong.
type Handler func(http.ResponseWriter, *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	p, ok := errors.AsType[*Problem](err)
	switch {
	case ok:
	case errors.Is(err, ratelimit.ErrUnavailable) || r.Context().Err() != nil:
		p = &Problem{http.StatusServiceUnavailable, err.Error()}
	default:
		p = &Problem{http.StatusInternalServerError, err.Error()}
	}
	Write(w, p.Code, p)
}

var (
	jsonType = []string{"application/json"}
	lenient  = jsontext.AllowInvalidUTF8(true) // keys are any bytes
	strict   = json.RejectUnknownMembers(true)
)

// Write answers with v as JSON.
func Write(w http.ResponseWriter, status int, v any) {
	w.Header()["Content-Type"] = jsonType
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, v, lenient) // fails only if the client has left
	_, _ = io.WriteString(w, "\n")
}

// Body reads a request's body, up to [MaxBody].
func Body(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxBody))
	if _, tooBig := errors.AsType[*http.MaxBytesError](err); tooBig {
		return nil, Errorf(http.StatusRequestEntityTooLarge, "the body is larger than %d KiB", MaxBody>>10)
	} else if err != nil {
		return nil, Errorf(http.StatusBadRequest, "the body could not be read: %v", err)
	}
	return bytes.TrimPrefix(body, []byte("\uFEFF")), nil
}

// MustBe is the error of a type that decodes itself: what its value has to be.
type MustBe string

func (m MustBe) Error() string { return string(m) }

// Read decodes a request's JSON body into v, refusing unknown and repeated fields.
func Read(w http.ResponseWriter, r *http.Request, v any) error {
	body, err := Body(w, r)
	if err != nil {
		return err
	}
	if err = json.Unmarshal(body, v, strict); err == nil {
		return nil
	}
	e, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok:
		return Errorf(http.StatusBadRequest, "the body is not valid JSON: %s", strings.TrimPrefix(err.Error(), "jsontext: "))
	case errors.Is(err, json.ErrUnknownName):
		return Errorf(http.StatusBadRequest, "unknown field %q", e.JSONPointer.LastToken())
	}
	want, ok := errors.AsType[MustBe](err)
	if !ok {
		want = map[reflect.Kind]MustBe{reflect.String: "a string", reflect.Int64: "a whole number that fits 64 bits", reflect.Bool: "true or false", reflect.Slice: "a list"}[e.GoType.Kind()]
	}
	return Errorf(http.StatusBadRequest, "%s must be %s", cmp.Or(strings.ReplaceAll(strings.TrimPrefix(string(e.JSONPointer), "/"), "/", "."), "the body"), cmp.Or(want, "an object"))
}

// Readiness answers with body when the replica is ready, and otherwise with a 503.
func Readiness(ready func() error, body string) http.Handler {
	return Handler(func(w http.ResponseWriter, _ *http.Request) error {
		if err := ready(); err != nil {
			return Errorf(http.StatusServiceUnavailable, "%v", err)
		}
		_, _ = io.WriteString(w, body)
		return nil
	})
}

// Authorized reports whether an Authorization value carries token. With no token, all do.
func Authorized(authorization, token string) bool {
	scheme, given, _ := strings.Cut(authorization, " ")
	return token == "" || strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare([]byte(given), []byte(token)) == 1
}

// Guard refuses requests without the token, and those that a web page from elsewhere made.
func Guard(token string, next http.Handler) http.Handler {
	var origins http.CrossOriginProtection
	return Handler(func(w http.ResponseWriter, r *http.Request) error {
		if err := origins.Check(r); err != nil {
			return Errorf(http.StatusForbidden, "%v", err)
		}
		if token != "" && !Authorized(r.Header.Get("Authorization"), token) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			return Errorf(http.StatusUnauthorized, "send the token as \"Authorization: Bearer TOKEN\"")
		}
		next.ServeHTTP(w, r)
		return nil
	})
}
