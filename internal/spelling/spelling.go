// Package spelling gives one form to values that a client can write in many, so that respelling one wins no fresh quota.
package spelling

import (
	"encoding/base64"
	"net"
	"strings"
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
	scheme, rest := strings.ToUpper(value[:1])+strings.ToLower(value[1:end]), strings.TrimSpace(value[end:])
	if scheme == "Basic" { // decoders differ on padding, and ignore the last character's spare bits
		if decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(rest, "=")); err == nil {
			rest = base64.StdEncoding.EncodeToString(decoded)
		}
	}
	return scheme + " " + rest
}

// Host spells a host in lower case, without a port, brackets or a final dot.
func Host(value string) string {
	value = strings.TrimSpace(value)
	if host, _, err := net.SplitHostPort(value); err == nil {
		value = host
	}
	return strings.TrimSuffix(strings.ToLower(strings.Trim(value, "[]")), ".")
}
