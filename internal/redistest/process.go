package redistest

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// Process is a program that is killed when the test ends.
type Process struct {
	*exec.Cmd
	log string
}

// StartProcess runs a program with extra environment variables, and waits until it listens on addr.
func StartProcess(t TB, addr string, env []string, program string, args ...string) *Process {
	t.Helper()
	p := &Process{Cmd: exec.Command(program, args...), log: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.log)
	require.NoError(t, err)
	defer log.Close()
	p.Env, p.Stdout, p.Stderr = append(os.Environ(), env...), log, log
	require.NoError(t, p.Start())
	t.Cleanup(func() {
		_ = p.Process.Kill()
		_ = p.Wait()
	})
	if !listens(addr) {
		require.FailNow(t, "nothing listens on "+addr, p.Output())
	}
	return p
}

// Output returns what the program has printed so far.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

// WriteFile writes a file in dir, and returns its path.
func WriteFile(t TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
