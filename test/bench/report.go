package main

import (
	"fmt"
	"io"
	"runtime"
	"time"
)

// figure is something that a run has. More is better only for a rate.
type figure struct {
	name, unit string
	of         func(sample) float64
}

var (
	rate     = figure{"rate", "", func(s sample) float64 { return float64(s.rows) / s.seconds() }}
	byteRate = figure{"rate", "", func(s sample) float64 { return float64(s.written) / s.seconds() }}
	cpu      = figure{"CPU", "", func(s sample) float64 { return s.cpu.Seconds() }}
	busy     = figure{"CPU", " cores", func(s sample) float64 { return s.cpu.Seconds() / s.wall.Seconds() }}
	peak     = figure{"memory", " MB", func(s sample) float64 { return float64(s.peak) / 1e6 }}
	p99      = figure{"p99", " ms", func(s sample) float64 { return s.p99.Seconds() * 1000 }}
)

func (b *bench) report(w io.Writer, jobs []job, sides []*side, took time.Duration) {
	printf := func(format string, args ...any) {
		_, err := fmt.Fprintf(w, format, args...)
		b.check(err)
	}
	printf("\nMedians of %d interleaved runs on %d cores (%s/%s, %s), in %.0f minutes. The main jobs have %d rows.\n",
		b.runs, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version(), took.Minutes(), b.rows)
	printf("To save time the side jobs have a tenth of that, and \"ten times\" compares the two sizes.\n\n")

	printf("| job | rows | compared with | figure | goal | met |\n| --- | ---: | --- | ---: | ---: | --- |\n")
	for _, j := range jobs {
		value, unit, against := j.side.median(j.figure.of), j.figure.unit, ""
		if j.against != nil {
			value, unit, against = value/j.against.median(j.figure.of), "×", j.figure.name+" of "+j.against.program
			if j.against.data.rows != j.side.data.rows {
				against = fmt.Sprintf("%s with %d rows", j.figure.name, j.against.data.rows)
			}
		}
		goal, met := "", ""
		if j.goal > 0 {
			bound, ok := "≤", value <= j.goal
			if j.figure.name == rate.name {
				bound, ok = "≥", value >= j.goal
			}
			goal, met = fmt.Sprintf("%s %g%s", bound, j.goal, unit), map[bool]string{true: "yes", false: "**no**"}[ok]
		}
		digits := 2
		if value >= 20 {
			digits = 0
		}
		printf("| %s | %.0f | %s | %.*f%s | %s | %s |\n", j.title, j.side.median(rowsOf), against, digits, value, unit, goal, met)
	}

	printf("\n| run | rows counted | seconds (least to most) | empty run | rows a second | CPU seconds | peak MB | p99 ms |\n")
	printf("| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |\n")
	for _, s := range sides {
		seconds, empty, delay := s.sorted(sample.seconds), "", ""
		if s.lessEmpty {
			empty = fmt.Sprintf("%.2f", s.median(func(s sample) float64 { return s.empty.Seconds() }))
		}
		if s.live {
			delay = fmt.Sprintf("%.2f", s.median(p99.of))
		}
		printf("| %s | %.0f | %.2f (%.2f to %.2f) | %s | %.0f | %.2f | %.0f | %s |\n", s.name, s.median(rowsOf), s.median(sample.seconds),
			seconds[0], seconds[len(seconds)-1], empty, s.median(rate.of), s.median(cpu.of), s.median(peak.of), delay)
	}
}

func rowsOf(s sample) float64 { return float64(s.rows) }
