package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An operator's tools find a key by way of its attributes, so that must lead back to the same key.
func FuzzAKeyLeadsBackToItself(f *testing.F) {
	f.Add(`a|b\`, "2001:db8::1", "/a%2fb%25/../c?d", "Shop.example:443", "bearer  k")
	f.Add("", "not an address", "http://host", "[::1]:80", "")
	f.Add("", "0", "0", "[:]", "é b")
	names := []string{"user", "ip", "path", "host", "authorization"}
	f.Fuzz(func(t *testing.T, user, ip, path, host, authorization string) {
		a, rules := Attributes{}, []*Rule{{Key: names}}
		for i, value := range []string{user, ip, path, host, authorization} {
			a.Set(names[i], value)
			rules = append(rules, &Rule{Key: names[i : i+1]})
		}
		for _, r := range rules {
			key := r.KeyOf(a)
			back, ok := r.AttributesOf(key)
			require.True(t, ok)
			assert.Equal(t, key, r.KeyOf(back), r.Key)
		}
	})
}
