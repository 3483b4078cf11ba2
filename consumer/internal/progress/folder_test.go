package progress

import (
	"os"
	"path/filepath"
	"testing"
)

func TestSpoolWritesOverTheDraftOfACrash(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "draft"), []byte("half a message"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := Folder(dir).Put(t.Context(), "a", []byte("whole")); err != nil {
		t.Fatal(err)
	}
	if all, err := Folder(dir).All(t.Context()); err != nil || len(all) != 1 || string(all["a"]) != "whole" {
		t.Errorf("got %q and %v", all, err)
	}
}
