package replication

import (
	"bytes"
	"io"
	"testing"
)

func TestSpilledRowsAreUnreadableOnDisk(t *testing.T) {
	var s spool
	defer s.reset()
	secret := []byte("4111 1111 1111 1111")
	s.add(record{ordinal: 1, body: secret})
	if err := s.spill(); err != nil {
		t.Fatal(err)
	}
	disk, err := io.ReadAll(io.NewSectionReader(s.file, 0, 1<<20))
	if err != nil || len(disk) == 0 || bytes.Contains(disk, secret) {
		t.Errorf("the file holds %q: %v", disk, err)
	}
	if got, err := s.next(); err != nil || !bytes.Equal(got.body, secret) {
		t.Errorf("read back %q: %v", got.body, err)
	}
}
