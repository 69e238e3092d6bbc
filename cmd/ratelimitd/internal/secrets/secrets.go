// Package secrets keeps credentials out of logs and reports.
package secrets

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
)

const (
	secretWords = `(?i:auth|cookie|token|secret|pass|pwd|key|session|credential|signature|bearer|jwt)`
	keyPrefixes = `(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza)`

	fingerprintPrefix, fingerprintBytes = "sha256:", 8
)

var (
	secretName = regexp.MustCompile(secretWords)
	// secretValue matches a scheme from an Authorization header, a JWT, a well-known kind of API key, and a query that has a secret.
	secretValue = regexp.MustCompile(`^(?i:bearer|basic|digest|token) |eyJ[\w-]{8,}\.|^` + keyPrefixes + `|\b` + keyPrefixes + `[\w-]{12}|[?&;][\w.-]*` + secretWords + `[\w.-]*=`)
)

// Fingerprint tells a value from others without giving it away.
func Fingerprint(value string) string {
	sum := sha256.Sum256([]byte(value))
	return fingerprintPrefix + hex.EncodeToString(sum[:fingerprintBytes])
}

// IsFingerprint reports whether text looks like what [Fingerprint] returns.
func IsFingerprint(text string) bool {
	return len(text) == len(fingerprintPrefix)+2*fingerprintBytes && strings.HasPrefix(text, fingerprintPrefix)
}

var word = regexp.MustCompile(`[^\s"]+`)

// HideIn hides each word of some text that looks like a credential, or holds one.
func HideIn(text string) string {
	return word.ReplaceAllStringFunc(text, func(w string) string { return Names{}.Hide("", w) })
}

// Names is the attributes that hold credentials, besides those whose name or value looks like one's.
type Names []string

// Hide returns an attribute's value or, if that may be a credential, a fingerprint that tells it from others.
func (ns Names) Hide(name, value string) string {
	named := slices.ContainsFunc(ns, func(n string) bool { return strings.EqualFold(n, name) })
	if value == "" || IsFingerprint(value) || !named && !secretName.MatchString(name) && !secretValue.MatchString(value) {
		return value
	}
	return Fingerprint(value)
}

// part matches one part of a key. Parts are joined by '|', and a '|' in one has a '\' before it.
var part = regexp.MustCompile(`(?s)(?:\\.|[^\\|])+`)

// HideKey is Hide for a key that is made of some attributes. With none, it is one of Envoy's: name=value|name=value.
func (ns Names) HideKey(attributes []string, key string) string {
	if len(attributes) == 1 {
		return ns.Hide(attributes[0], key)
	}
	return part.ReplaceAllStringFunc(key, func(text string) string {
		if name, value, ok := strings.Cut(text, "="); ok && len(attributes) == 0 {
			return name + "=" + ns.Hide(name, value)
		}
		for _, name := range attributes { // a part may be empty, so which this is cannot be counted
			if hidden := ns.Hide(name, text); hidden != text {
				return hidden
			}
		}
		return ns.Hide("", text)
	})
}
