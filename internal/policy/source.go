package policy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Digest stands for the text of a policy. It is zero for a file that cannot be read.
type Digest [sha256.Size]byte

// Source is a policy's text. Its path is "" where there is no file. Its JSON form is stored.
type Source struct {
	Path string `json:"path"`
	Text []byte `json:"text"`
	// DropIns are in the order of their names.
	DropIns []Source `json:"drop_ins,omitempty"`
}

// Digest tells one text from another.
func (s Source) Digest() Digest {
	sum := sha256.New()
	sum.Write(s.Text)
	for _, dropIn := range s.DropIns {
		fmt.Fprintf(sum, "\x00%s\x00%s", dropIn.Path, dropIn.Text)
	}
	return Digest(sum.Sum(nil))
}

// DropInDir is the directory of drop-ins that goes with the policy at path.
func DropInDir(path string) string {
	if path == "" {
		path = DefaultPath
	}
	return filepath.Join(filepath.Dir(path), "policy.d")
}

// Read reads the policy at path with its drop-ins. The path "" is DefaultPath,
// which may be missing; a named file must exist. An error is always Problems.
func Read(path string) (source Source, err error) {
	if path == "" {
		source, err = readIfPresent(DefaultPath)
	} else {
		source, err = readFile(path)
	}
	if err == nil {
		source.DropIns, err = readDropIns(DropInDir(path), largestFile-len(source.Text))
	}
	return source, err
}

// readIfPresent uses Lstat so that a link to nowhere is a problem, and not the built-in policy.
func readIfPresent(path string) (Source, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return Source{}, nil
	}
	return readFile(path)
}

// readDropIns passes over hidden files and other endings, such as those of editors and package managers.
func readDropIns(dir string, room int) (dropIns []Source, _ error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, unreadable(dir, err)
	}
	for _, entry := range entries {
		name := entry.Name()
		if ending := strings.ToLower(filepath.Ext(name)); ending != ".yaml" && ending != ".yml" || strings.HasPrefix(name, ".") {
			continue
		}
		dropIn, err := readFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		room -= len(dropIn.Text)
		if room < 0 {
			return nil, Problems{{
				File:       dropIn.Path,
				Message:    "takes the policy's files past " + FormatSize(largestFile) + " in all",
				Suggestion: "check that this is the right file",
			}}
		}
		dropIns = append(dropIns, dropIn)
	}
	return dropIns, nil
}

// readFile reads just enough to tell that a file is too large.
func readFile(path string) (Source, error) {
	file, err := os.Open(path)
	if err != nil {
		return Source{}, unreadable(path, err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, largestFile+1))
	if err != nil {
		return Source{}, unreadable(path, err)
	}
	return Source{Path: path, Text: text}, nil
}

func unreadable(path string, err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err // the problem names the file already
	}
	return Problems{{File: path, Message: "cannot be read: " + err.Error(), Suggestion: "check the path and its permissions"}}
}
