// Package config reads the service's YAML files, and reads them again when they change.
package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most bytes in a file.
const MaxSize = 8 << 20

// File is a file's name and text.
type File struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Read returns the file at path or, for a directory, all those under it that are not hidden or backups.
func Read(path string) ([]File, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		file, err := ReadFile(path)
		return []File{file}, err
	}
	return readFolder(path, map[string]bool{})
}

// readFolder follows links, as a ConfigMap's folders are. It passes over broken ones, and folders that it has seen.
func readFolder(path string, seen map[string]bool) (files []File, _ error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil || seen[target] {
		return nil, err
	}
	seen[target] = true
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := filepath.Join(path, entry.Name())
		isAside := strings.HasPrefix(entry.Name(), ".") || strings.HasSuffix(name, "~")
		var found []File
		switch info, statErr := os.Stat(name); {
		case isAside || errors.Is(statErr, fs.ErrNotExist):
		case statErr == nil && info.IsDir():
			found, err = readFolder(name, seen)
		default:
			found, err = Read(name)
		}
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
	}
	return files, nil
}

// ReadFile returns one file, decoded by its byte order mark if it has one.
func ReadFile(path string) (File, error) {
	f, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), MaxSize+1))
	if len(text) > MaxSize {
		err = fmt.Errorf("%s: the file is larger than %d MiB", path, MaxSize>>20)
	}
	return File{path, string(text)}, err
}
