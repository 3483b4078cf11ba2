package main

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

// side is one program doing one job.
type side struct {
	name    string // in full
	program string // as the other side of a ratio
	data    *dataSet
	run     func(*dataSet) sample
	// lessEmpty takes the time of a run without rows off each run's. live is set where the run itself commits.
	lessEmpty, live bool

	samples []sample
}

// sample is one run. CPU and peak are the program's own, without the servers'.
type sample struct {
	rows                  int
	wall, empty, cpu, p99 time.Duration
	peak, written         int64
	shards                shardUse
}

func (s sample) seconds() float64 { return max(s.wall-s.empty, time.Millisecond).Seconds() }

func (s sample) String() string {
	text := fmt.Sprintf("%8d rows %6.2f s - %4.2f s %6.2f CPU s %4d MB", s.rows, s.wall.Seconds(), s.empty.Seconds(), s.cpu.Seconds(), s.peak/1e6)
	if s.p99 > 0 {
		text += fmt.Sprint(" p99 ", s.p99)
	}
	return text
}

func (s *side) sorted(of func(sample) float64) []float64 {
	values := make([]float64, len(s.samples))
	for i, sample := range s.samples {
		values[i] = of(sample)
	}
	slices.Sort(values)
	return values
}

func (s *side) median(of func(sample) float64) float64 {
	values := s.sorted(of)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

// clear removes what a run wrote, and leaves the disk nothing to do during the next.
func (b *bench) clear() {
	b.check(os.RemoveAll(b.path("out")))
	b.check(os.RemoveAll(b.path("out.schemas")))
	b.check(os.RemoveAll(b.path("state")))
	syscall.Sync()
}

// execute times a program. If stdout names a file, the output goes there, and the time includes syncing it.
func (b *bench) execute(cmd *exec.Cmd, stdout string) sample {
	var file *os.File
	if stdout != "" {
		var err error
		file, err = os.Create(stdout)
		b.check(err)
		defer func() { b.check(file.Close()) }()
		cmd.Stdout = file
	}
	began := time.Now()
	result := b.await(testbed.StartProcess(b, cmd), 0)
	if file != nil {
		b.check(file.Sync())
	}
	result.wall = time.Since(began)
	return result
}

// await waits for a program to exit with a status, and returns what it used.
func (b *bench) await(p *testbed.Process, status int) sample {
	look := time.NewTicker(20 * time.Millisecond)
	defer look.Stop()
	for !p.Exited() {
		select {
		case <-look.C:
			p.RSS()
		case <-p.Done():
		case <-b.ctx.Done():
			b.check(b.ctx.Err())
		}
	}
	if got := p.Wait(b); got != status {
		b.Fatalf("a program exited with %d:\n%.4000s", got, p.Stderr())
	}
	return sample{cpu: p.CPU(), peak: p.PeakRSS()}
}

// arrived completes a sample with the rows that arrived, which must be all.
func (b *bench) arrived(result sample, got, want int) sample {
	if got != want {
		b.Fatalf("%d rows arrived, and %d were due", got, want)
	}
	result.rows = got
	b.clear()
	return result
}

// countRows adds up the rows in each line of the run's output.
func (b *bench) countRows(inLine func([]byte) int) (rows int) {
	file, err := os.Open(b.path("out"))
	b.check(err)
	defer func() { b.check(file.Close()) }()
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, 1<<20), 64<<20)
	for lines.Scan() {
		rows += inLine(lines.Bytes())
	}
	b.check(lines.Err())
	return rows
}

func markers(line []byte) int { return bytes.Count(line, []byte(marker)) }

// oneEvent is for an unpacked message, where an update has the marker before and after.
func oneEvent(line []byte) int {
	if len(line) > 0 && line[0] != '{' {
		line, _ = base64.StdEncoding.AppendDecode(nil, line) // a damaged line lacks the marker, or is cut short
	}
	return min(markers(line), 1)
}
