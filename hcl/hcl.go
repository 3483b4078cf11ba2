// Package hcl reads pipeline files.
//
// A file yields a [gateway.Pipeline] that can work, or an [Error] with all of
// its mistakes; nothing in it is ignored, and no error shows a secret. AWS is
// touched only for secret() and s3:// URLs.
package hcl

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl/internal/decode"
	"github.com/sluice/sluice/hcl/internal/fetch"
	"github.com/sluice/sluice/hcl/internal/text"
)

// MaxFileSize is the size, in bytes, of the largest pipeline file, and of any file that it reads.
const MaxFileSize = fetch.MaxFileSize

// Load reads the pipeline file at location, a path or an s3:// URL, with its
// variables, files and secrets. The result has its defaults set and its paths absolute.
//
// The error is an [*Error] if the file is missing or wrong, and another if AWS refused or could not be reached.
func Load(ctx context.Context, location string) (*gateway.Pipeline, error) {
	var client fetch.Client
	file, err := open(ctx, &client, location)
	if err != nil {
		return nil, err
	}
	result, err := file.decode(ctx, &client, decode.Whole)
	if err != nil {
		return nil, err
	}
	result.Pipeline.Hash = file.hash
	if result.Renamed {
		// A function that gives the file another name would look for its work in another state.
		hash := sha256.Sum256([]byte(file.hash + result.Pipeline.Name))
		result.Pipeline.Hash = hex.EncodeToString(hash[:])
	}
	result.Pipeline.Source.Refresh = file.refresh
	return result.Pipeline, nil
}

// Validate checks the pipeline file at location as far as it can without
// secrets, and without variables and files that are missing here. It names
// those in unknown, as "variable DATABASE_URL". Its errors are those of [Load].
func Validate(ctx context.Context, location string) (unknown []string, err error) {
	var client fetch.Client
	file, err := open(ctx, &client, location)
	if err != nil {
		return nil, err
	}
	result, err := file.decode(ctx, &client, decode.Offline)
	return result.Unknown, err
}

// Format returns a file's content in the canonical layout, as UTF-8. CRLF line
// ends are kept. The name is for the [*Error] that faulty syntax yields.
func Format(name string, content []byte) ([]byte, error) {
	if len(content) > MaxFileSize {
		return nil, unreadable(name, fetch.ErrTooLarge)
	}
	clean, _, diags := text.Parse(content, name)
	if diags.HasErrors() {
		return nil, newError(name, clean, diags)
	}
	var formatted []byte
	if text.IsJSON(clean) {
		var indented bytes.Buffer
		if err := json.Indent(&indented, clean, "", "  "); err != nil {
			return nil, &Error{File: name, Mistakes: []Mistake{{Summary: "Invalid JSON", Advice: err.Error()}}}
		}
		formatted = indented.Bytes()
	} else {
		formatted = hclwrite.Format(clean)
	}
	formatted = append(bytes.TrimSpace(formatted), '\n')
	if bytes.Contains(content, []byte("\r\n")) {
		formatted = bytes.ReplaceAll(formatted, []byte("\n"), []byte("\r\n"))
	}
	return formatted, nil
}

// file is a parsed pipeline file, under the name that the user gave.
type file struct {
	decode.File
	name, hash string
}

func open(ctx context.Context, client *fetch.Client, location string) (*file, error) {
	saved, err := client.File(ctx, location)
	if _, remote := errors.AsType[*fetch.AWSError](err); remote {
		return nil, err
	} else if err != nil {
		return nil, unreadable(location, err)
	}
	return parse(location, saved)
}

func parse(location string, saved []byte) (*file, error) {
	clean, body, diags := text.Parse(saved, location)
	if diags.HasErrors() {
		return nil, newError(location, clean, diags)
	}
	origin := location
	if absolute, err := filepath.Abs(location); err == nil && !fetch.IsS3(location) {
		origin = absolute
	}
	hash := sha256.Sum256(saved)
	return &file{File: decode.File{Origin: origin, Text: clean, Body: body}, name: location, hash: hex.EncodeToString(hash[:])}, nil
}

func unreadable(location string, err error) *Error {
	advice := "Check the path."
	if errors.Is(err, fs.ErrNotExist) {
		advice = "Check the path, or write a starter file with: sluice init"
	} else if errors.Is(err, fetch.ErrTooLarge) {
		advice = "Check the path. A pattern such as \"public.*\" can stand for a long list of tables."
	}
	return &Error{File: text.HideURLPasswords(location), Mistakes: []Mistake{{Summary: fmt.Sprintf("Cannot read the pipeline file: %v", err), Advice: advice}}}
}

func (f *file) decode(ctx context.Context, client *fetch.Client, extent decode.Extent) (decode.Result, error) {
	result := f.Decode(ctx, client, extent)
	if len(result.Mistakes) > 0 {
		return result, newError(f.name, f.Text, result.Mistakes)
	}
	return result, result.Failure
}

// refresh decodes the source again from the text that was loaded, so an edit of the file does not reach a running pipeline.
func (f *file) refresh(ctx context.Context) (gateway.Source, error) {
	result, err := f.decode(ctx, new(fetch.Client), decode.SourceOnly)
	if err != nil {
		return gateway.Source{}, err
	}
	source := result.Pipeline.Source
	source.Refresh = f.refresh
	return source, nil
}
