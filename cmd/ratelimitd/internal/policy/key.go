package policy

import (
	"strings"
)

// Escape keeps the parts of a key apart once they are joined with "|".
var Escape = strings.NewReplacer(`\`, `\\`, `|`, `\|`).Replace

// Split undoes Escape and the joining.
func Split(key string) (parts []string) {
	var part []byte
	for i := 0; i < len(key); i++ {
		switch {
		case key[i] == '|':
			parts, part = append(parts, string(part)), nil
		case key[i] == '\\' && i+1 < len(key) && (key[i+1] == '\\' || key[i+1] == '|'):
			i++
			fallthrough
		default:
			part = append(part, key[i])
		}
	}
	return append(parts, string(part))
}

// EncodePath makes a path that has been decoded fit to be given to [Attributes.Set] again.
var EncodePath = strings.NewReplacer("%", "%25", "?", "%3F", "#", "%23").Replace

// KeyOf returns a request's key. All requests that lack a key attribute have the key "".
func (r *Rule) KeyOf(a Attributes) string {
	if len(r.Key) == 1 {
		return a.key(r.Key[0])
	}
	parts := make([]string, 0, 4)
	for _, name := range r.Key {
		if _, ok := a[name]; !ok {
			return ""
		}
		parts = append(parts, Escape(a.key(name)))
	}
	return strings.Join(parts, "|")
}

// AttributesOf returns those of a request that has some key, however that is spelled. It is not ok if the key has too many parts, or too few.
func (r *Rule) AttributesOf(key string) (_ Attributes, ok bool) {
	a, parts := Attributes{}, []string{key}
	if key == "" {
		return a, true
	} else if len(r.Key) > 1 {
		parts = Split(key)
	}
	if len(parts) != len(r.Key) {
		return nil, false
	}
	for i, name := range r.Key {
		switch name {
		case "path":
			parts[i] = EncodePath(parts[i])
		case "ip":
			parts[i] = strings.TrimSuffix(parts[i], "/64")
		}
		a.Set(name, parts[i])
	}
	return a, true
}
