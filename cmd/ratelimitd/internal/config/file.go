// Package config reads the service's YAML files, and reads them again when they change.
package config

import (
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
		file, err := readFile(path)
		return []File{file}, err
	}
	var files []File
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch skip := name != "." && (strings.HasPrefix(filepath.Base(name), ".") || strings.HasSuffix(name, "~")); {
		case err != nil:
			return err
		case skip && entry.IsDir():
			return fs.SkipDir
		case !skip && !entry.IsDir():
			var file File
			file, err = readFile(filepath.Join(path, name))
			files = append(files, file)
		}
		return err
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s: the directory has no files", path)
	}
	return files, err
}

func readFile(path string) (File, error) {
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
