package secrets

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCredentialsAreHiddenByNameOrByLook(t *testing.T) {
	names := Names{"Ticket"}
	for _, c := range [][2]string{
		{"header.authorization", "s3cret"}, {"header.x-api-key", "s3cret"}, {"header.cookie", "id=s3cret"}, {"PASSWORD", "s3cret"}, {"ticket", "s3cret"},
		{"user", "Bearer s3cret"}, {"user", "sk_live_s3cret"}, {"path", "/join/eyJhbGciOiJIUzI1.s3cret"},
		{"path", "/hooks/sk_live_0123456789"}, {"path", "/x?a=b&Api_Key=s3cret"},
	} {
		assert.Regexp(t, `^sha256:[0-9a-f]{16}$`, names.Hide(c[0], c[1]), c)
	}
	for _, c := range [][2]string{{"user", "alice"}, {"ip", "192.0.2.1"}, {"path", "/sk-SK/task-0123456789abc?page=2"}, {"token", Fingerprint("a")}, {"token", ""}} {
		assert.Equal(t, c[1], names.Hide(c[0], c[1]))
	}
	assert.Equal(t, names.Hide("token", "a"), names.Hide("cookie", "a"))
	assert.NotEqual(t, names.Hide("token", "a"), names.Hide("token", "b"))
}

func TestNoPartOfAKeyGivesACredentialAway(t *testing.T) {
	hidden := Names{}.Hide("token", "s3cret")
	assert.Equal(t, hidden, Names{}.HideKey([]string{"api_key"}, "s3cret"))
	assert.Equal(t, "acme|alice", Names{}.HideKey([]string{"tenant", "user"}, "acme|alice"))
	assert.Equal(t, "user=alice|api_key="+hidden, Names{}.HideKey(nil, "user=alice|api_key=s3cret"))
	for _, key := range []string{"acme|s3cret", "|s3cret", `acme|s3\|s3cret`} {
		assert.NotContains(t, Names{}.HideKey([]string{"tenant", "api_key"}, key), "s3cret")
	}
	assert.NotContains(t, Names{}.HideKey(nil, `api_key=s3\|s3cret`), "s3cret")
}
