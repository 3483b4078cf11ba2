package visibility

import "testing"

func TestWiden(t *testing.T) {
	const epoch = 1 << 32
	for _, c := range []struct {
		next, want uint64
	}{{100, 99}, {100, 105}, {epoch + 5, epoch - 5}, {epoch - 5, epoch + 5}, {3*epoch + 9, 3*epoch + 9}} {
		if got := (xidSnapshot{next: c.next}).widen(uint32(c.want)); got != c.want {
			t.Errorf("near %d, xid %d is %d, want %d", c.next, uint32(c.want), got, c.want)
		}
	}
}
