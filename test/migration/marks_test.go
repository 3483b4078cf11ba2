package migration

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// mark starts every value of a hidden column.
const mark = "TOPSECRETMARK"

// spellings has the mark under up to two encodings, as bytes in JSON in a state might be.
var spellings = encodings(encodings([]string{mark}))

func encodings(texts []string) (all []string) {
	for _, text := range texts {
		digits := hex.EncodeToString([]byte(text))
		all = append(all, text, digits, strings.ToUpper(digits))
		for skip := range 3 { // base64 spells three bytes at a time, from wherever the value began
			rest := text[skip:]
			all = append(all, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
		}
	}
	return all
}

// findMark returns the surroundings of a mark, or nil.
func findMark(data []byte) []byte {
	for _, spelling := range spellings {
		if i := bytes.Index(data, []byte(spelling)); i >= 0 {
			start := max(i-500, bytes.LastIndexByte(data[:i], '\n')+1)
			line, _, _ := bytes.Cut(data[start:min(len(data), i+500)], []byte("\n"))
			return line
		}
	}
	return nil
}

// checkSecrets searches the sinks, the state and the logs. Redis's append-only file has all that was ever stored.
func (r *round) checkSecrets() {
	search := func(where string, data []byte) {
		// What only sinks hide is staged in the state.
		if r.sinksHide && (where == unruledSink+".jsonl" || !strings.HasSuffix(where, ".jsonl") && !strings.HasSuffix(where, "log")) {
			return
		}
		from := r.searched[where]
		if found := findMark(data[min(from, len(data)):]); found != nil {
			r.t.Fatalf("leak: a hidden value is in %s: %s", where, bytes.ToValidUTF8(found, []byte("?")))
		}
		// The local state's files are rewritten, and all others only grow.
		if !strings.Contains(where, stateFolder) {
			r.searched[where] = max(0, len(data)-1024)
		}
	}
	folders := []string{r.dir}
	if r.store != nil && !r.sinksHide {
		folders = append(folders, r.store.DataDir())
	}
	for _, folder := range folders {
		r.must(filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			data, err := os.ReadFile(path)
			search(strings.TrimPrefix(path, folder+"/"), data)
			return err
		}))
	}
	if r.lambda != nil {
		search("the function's log", []byte(r.lambda.Log()))
	}
}

func TestAMarkIsFoundInAnySpelling(t *testing.T) {
	for _, before := range []string{"", "a", "ab"} {
		value := []byte(before + mark + "7")
		digits := hex.EncodeToString(value)
		for _, text := range []string{string(value), digits, base64.StdEncoding.EncodeToString(value), base64.StdEncoding.EncodeToString([]byte(before + digits))} {
			if findMark([]byte("x"+text)) == nil {
				t.Errorf("missed %s", text)
			}
		}
	}
}
