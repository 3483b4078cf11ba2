package main

import "os"

// tailJob sets reading a file back beside the snapshot that writes it, which is the other side's pipeline.
func (b *bench) tailJob(snapshot *side, p pipeline) job {
	p.own, p.snapshot = true, true
	reader := &side{name: "sluice tail: " + snapshot.data.String(), program: "sluice tail", data: snapshot.data}
	reader.run = func(d *dataSet) sample {
		b.catchUp(d, p)
		result := b.execute(b.sluice(d, p, "tail", "--no-follow"), b.path("printed"))
		b.check(os.Rename(b.path("printed"), b.path("out")))
		rows := b.countRows(oneEvent)
		b.teardown(d, p)
		return b.arrived(result, rows, d.rows)
	}
	return job{name: "tail", title: "`sluice tail` of a Postgres snapshot's file", side: reader, against: snapshot, figure: cpu, goal: 3}
}
