package override

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzAnEntryIsReadAsItWasWritten(f *testing.F) {
	f.Add("3:a", ":b\xff", " a  reason\n", int64(5))
	f.Fuzz(func(t *testing.T, limit, key, reason string, count int64) {
		decode(limit, reason) // as something else might have written
		at := time.UnixMicro(1e15)
		e := &entry{keepUntil: at, Override: Override{Limit: "a" + limit, Key: key, Reason: reason, Count: max(count, 0), Unlimited: count < 0, SetAt: at, Until: at}}
		read, ok := decode(fieldOf(e), encode(e))
		require.True(t, ok)
		assert.Equal(t, e, read)
	})
}
