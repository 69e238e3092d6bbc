// Package secrets keeps credentials out of logs and reports.
package secrets

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
)

var (
	secretName = regexp.MustCompile(`(?i)auth|cookie|token|secret|pass|pwd|key|session|credential|signature|bearer|jwt`)
	// secretValue matches a scheme from an Authorization header, a JWT, and the prefixes of well-known API keys.
	secretValue = regexp.MustCompile(`^(?i:bearer|basic|digest|token) |eyJ[\w-]{8,}\.|^(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza)`)
)

// Names is the attributes that hold credentials, besides those whose name or value looks like one's.
type Names []string

// Hide returns an attribute's value or, if that may be a credential, a fingerprint that tells it from others.
func (ns Names) Hide(name, value string) string {
	named := slices.ContainsFunc(ns, func(n string) bool { return strings.EqualFold(n, name) })
	if value == "" || !named && !secretName.MatchString(name) && !secretValue.MatchString(value) {
		return value
	}
	sum := sha256.Sum256([]byte(value))
	return "sha256:" + hex.EncodeToString(sum[:8])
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
