// Package spelling gives one form to values that a client can write in many, so that respelling one wins no fresh quota.
package spelling

import (
	"encoding/base64"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ForHeader returns the function that spells a header's values. name is in any letter case.
func ForHeader(name string) func(value string) string {
	switch {
	case strings.EqualFold(name, "authorization"), strings.EqualFold(name, "proxy-authorization"):
		return Credentials
	case strings.EqualFold(name, "host"), name == ":authority":
		return Host
	}
	return strings.TrimSpace
}

// Credentials spells a scheme as "Bearer" is, with one space after it, and encodes Basic's part afresh.
func Credentials(value string) string {
	value = strings.TrimSpace(value)
	end := strings.IndexAny(value, " \t")
	if end < 0 {
		return value
	}
	scheme, rest := strings.ToLower(value[:end]), strings.TrimSpace(value[end:])
	if scheme[0] < utf8.RuneSelf {
		scheme = strings.ToUpper(scheme[:1]) + scheme[1:]
	}
	if scheme == "Basic" { // decoders differ on padding, and ignore the last character's spare bits
		if decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(rest, "=")); err == nil {
			rest = base64.StdEncoding.EncodeToString(decoded)
		}
	}
	return scheme + " " + rest
}

// Host spells a host in lower case, without a port, brackets or a final dot.
func Host(value string) string {
	host, _, _ := strings.Cut(strings.ToLower(value), "]:")
	if isIPv6 := strings.Count(host, ":") > 1; !isIPv6 {
		host, _, _ = strings.Cut(host, ":")
	}
	isWrapping := func(r rune) bool { return r == '[' || r == ']' || unicode.IsSpace(r) }
	return strings.TrimRightFunc(strings.TrimLeftFunc(host, isWrapping), func(r rune) bool { return r == '.' || isWrapping(r) })
}
