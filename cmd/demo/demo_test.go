package main

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestTheDemoRuns(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out, ""))
	assert.Len(t, regexp.MustCompile(`\d+ / 60`).FindAllString(out.String(), -1), seconds)
	assert.Contains(t, out.String(), "each instance's share")
	var worst []string
	for _, found := range regexp.MustCompile(`at most (\d+)`).FindAllStringSubmatch(out.String(), -1) {
		worst = append(worst, found[1])
	}
	assert.Equal(t, []string{"30", "19", "10", "20", "10", "10"}, worst)
}

func TestABadURLIsReportedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{"redis://:s3cret%@host", "redis://:s3cret@" + redistest.FreeAddr(t)} {
		err := run(io.Discard, url)
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
