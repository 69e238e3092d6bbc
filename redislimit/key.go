package redislimit

import (
	"crypto/sha256"
	"encoding/base64"
	"strconv"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
)

const (
	formatVersion = "1"
	maxPlainText  = 64
	hashBytes     = 24
)

// appendKey appends the Redis key of a state, such as "rl:1:{alice}user:t60s".
func appendKey(b []byte, prefix string, l *ratelimit.Limit, key string) []byte {
	if guarded := l.Guarded(); guarded != nil {
		return append(appendKey(b, prefix, guarded, key), ":ban"...)
	}
	b = appendTag(b, prefix, key)
	b = append(appendText(b, l.Name()), ':', algo.Of(l).Letter)
	if l.Calendar() != 0 {
		return append(b, l.Calendar().String()...)
	}
	if micros := l.Period().Microseconds(); micros%1e6 == 0 {
		b = append(strconv.AppendInt(b, micros/1e6, 10), 's')
	} else {
		b = append(strconv.AppendInt(b, micros, 10), 'u')
	}
	if l.Slots() > 0 {
		b = strconv.AppendInt(b, int64(l.Slots()), 10)
	}
	return b
}

// appendTag appends the part of a Redis key that picks its slot. It leaves out the
// limit, so that one caller's limits can be decided in one script.
func appendTag(b []byte, prefix, key string) []byte {
	b = append(append(b, prefix...), formatVersion+":{"...)
	return append(appendText(b, key), '}')
}

// appendText appends text if it is short and plain, and otherwise '#' and a hash.
func appendText(b []byte, text string) []byte {
	if isPlain(text) {
		return append(b, text...)
	}
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.AppendEncode(append(b, '#'), sum[:hashBytes])
}

func isPlain(text string) bool {
	if text == "" || len(text) > maxPlainText || text[0] == '#' {
		return false
	}
	for i := range len(text) {
		if c := text[i]; c <= ' ' || c > '~' || c == '{' || c == '}' {
			return false
		}
	}
	return true
}
