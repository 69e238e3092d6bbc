package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestEachExampleFileCompilesAlone(t *testing.T) {
	top, _ := filepath.Glob("../example*_test.go")
	below, _ := filepath.Glob("../*/example*_test.go")
	require.NotEmpty(t, top)
	for _, file := range append(top, below...) {
		if filepath.Base(file) == "examples_test.go" {
			continue
		}
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		out, err := exec.Command("go", "test", "-C", "..", "-vet=off", "-run", "^$", redistest.WriteFile(t, t.TempDir(), "copy_test.go", string(text))).CombinedOutput()
		assert.NoError(t, err, "%s: %s", file, out)
	}
}
