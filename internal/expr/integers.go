package expr

import (
	"math/bits"
	"strconv"

	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// integerArithmetic is what sharding by row.id % 4 takes. An operation reports false where int64 cannot give the answer.
var integerArithmetic = map[*hclsyntax.Operation]func(a, b int64) (int64, bool){
	hclsyntax.OpAdd:      func(a, b int64) (int64, bool) { return a + b, (a+b > a) == (b > 0) },
	hclsyntax.OpSubtract: func(a, b int64) (int64, bool) { return a - b, (a-b < a) == (b > 0) },
	hclsyntax.OpMultiply: func(a, b int64) (int64, bool) { return a * b, width(a)+width(b) < 64 },
	hclsyntax.OpModulo: func(a, b int64) (int64, bool) {
		if b == 0 {
			return 0, false
		}
		return a % b, true
	},
}

func width(n int64) int { return bits.Len64(uint64(max(n, -n))) }

func (p *Program) integers(left, right node, compute func(a, b int64) (int64, bool), byHCL node) node {
	return func(in *Input) datum {
		if a, b := left(in), right(in); a.kind == number && b.kind == number {
			x, errX := strconv.ParseInt(string(a.bytes), 10, 64)
			y, errY := strconv.ParseInt(string(b.bytes), 10, 64)
			if result, ok := compute(x, y); ok && errX == nil && errY == nil {
				return datum{p.scratch.keep(strconv.AppendInt(p.scratch, result, 10)), number}
			}
		}
		return byHCL(in)
	}
}
