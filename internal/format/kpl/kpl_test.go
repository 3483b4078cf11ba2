package kpl_test

import (
	"bytes"
	"crypto/md5"
	"encoding/hex"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/internal/format/kpl"
	"github.com/sluice/sluice/test/testbed"
)

func example() []byte {
	keys := kpl.NewKeys("k", "42")
	return kpl.Frame(nil, keys.AppendPart(keys.AppendPart(nil, []byte("a")), []byte("b")))
}

func TestTheBytesOfAnAggregate(t *testing.T) {
	const want = "f3899ac2" + "0a016b" + "12023432" + "1a07080010001a0161" + "1a07080010001a0162" + "38aefc48ccb08361594574fe3883a263"
	if got := hex.EncodeToString(example()); got != want {
		t.Errorf("got %s", got)
	}
}

func TestRecordsComeBackAndStayWithinTheOverhead(t *testing.T) {
	keys := kpl.NewKeys(strconv.Itoa(math.MaxInt32), convention.HashKey(63, 64).String())
	for _, size := range []int{0, 1, 121, 122, 127, 128, 16383, 16384, 10 << 20} {
		record := bytes.Repeat([]byte{0x1a}, size)
		aggregate := kpl.Frame([]byte("x"), keys.AppendPart(nil, record))[1:]
		got, err := kpl.Unpack(aggregate)
		if err != nil || len(got) != 1 || !bytes.Equal(got[0], record) || len(aggregate) > size+kpl.Overhead {
			t.Errorf("%d bytes became %d, and then %d records: %v", size, len(aggregate), len(got), err)
		}
	}
}

func TestDamageIsAnError(t *testing.T) {
	for i := range example() {
		flipped := example()
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, example()[:i]} {
			if got, err := kpl.Unpack(damaged); err == nil {
				t.Errorf("%x gave %q", damaged, got)
			}
		}
	}
	for _, body := range []string{"\x1a\x05a", "\x1a\x02\x08\x00", "\x1a\x02\x1a\x05", "\x00"} {
		digest := md5.Sum([]byte(body))
		if got, err := kpl.Unpack(slices.Concat(example()[:4], []byte(body), digest[:])); err == nil {
			t.Errorf("%x gave %q", body, got)
		}
	}
}

func TestACapturedAggregate(t *testing.T) {
	dir, ok := testbed.Samples(t)
	if !ok {
		t.Skip("the samples are absent")
	}
	aggregate, err := os.ReadFile(filepath.Join(dir, "drop-in", "kpl-aggregate.bin"))
	if err != nil {
		t.Fatal(err)
	}
	got, err := kpl.Unpack(aggregate)
	if err != nil || len(got) != 100 || string(got[0]) != "abcdefghijklmnopqrstuvwxyz" || string(got[99]) != "zyxwvutsrqponmlkjihgfedcba" {
		t.Errorf("got %q, %v", got, err)
	}
}
