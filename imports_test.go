package ratelimit_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	const module = "github.com/ratelimit/ratelimit"
	links := func(pkg string) []string {
		out, err := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", pkg).Output()
		require.NoError(t, err)
		return strings.Fields(string(out))
	}
	assert.Equal(t, []string{module}, links("."))
	for _, pkg := range []string{"./local", "./fallback", "./lease"} {
		for _, dep := range links(pkg) {
			assert.Contains(t, dep, module, pkg)
		}
	}
	for _, dep := range links("./otellimit") {
		assert.NotRegexp(t, "grpc|otel/sdk|exporters", dep)
	}
	for _, dep := range links("./redislimit") {
		assert.NotRegexp(t, "grpc|prometheus|opentelemetry|miniredis|testify", dep)
	}
}
