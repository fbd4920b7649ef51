package serrate

import "math"

// sequence is a run of query rows and the key rows that it sees.
type sequence struct{ firstQuery, queries, firstKey, keys int }

// scorePoint says which score a rule is asked for. i and j count within sequence b.
type scorePoint struct {
	b, head, i, j int
	sequence
}

// distance is from the query's bottom-right position to the key.
func (p scorePoint) distance() int { return p.j - (p.i + p.keys - p.queries) }

// scoreRule turns a dot product into a score; -Inf hides the key.
type scoreRule func(dot float64, at scorePoint) float64

var hidden = math.Inf(-1)

func keptIf(visible bool, score float64) float64 {
	if visible {
		return score
	}
	return hidden
}

// referenceAttention works in float64 on tensors whose last two axes are heads and dim. lse is [heads, rows].
func referenceAttention(q, k, v *Tensor, sequences []sequence, rule scoreRule, sinks []float64) (out, lse []float64) {
	qs, ks, vs := valuesOf(q), valuesOf(k), valuesOf(v)
	heads, kvHeads, dim, valueDim := q.Size(-2), k.Size(-2), q.Size(-1), v.Size(-1)
	rows := q.Len() / heads / dim
	out, lse = make([]float64, rows*heads*valueDim), make([]float64, heads*rows)
	for b, s := range sequences {
		for index := 0; index < s.queries*heads; index++ {
			i, head := index/heads, index%heads
			query, total := (s.firstQuery+i)*heads+head, 0.0
			if sinks != nil {
				total = math.Exp(sinks[head])
			}
			row := out[query*valueDim:][:valueDim]
			for j := 0; j < s.keys; j++ {
				key, dot := (s.firstKey+j)*kvHeads+head/(heads/kvHeads), 0.0
				for d := 0; d < dim; d++ {
					dot += qs[query*dim+d] * ks[key*dim+d]
				}
				weight := math.Exp(rule(dot, scorePoint{b, head, i, j, s}))
				total += weight
				for d := range row {
					row[d] += weight * vs[key*valueDim+d]
				}
			}
			for d := 0; d < valueDim && total > 0; d++ {
				row[d] /= total
			}
			lse[head*rows+s.firstQuery+i] = math.Log(total)
		}
	}
	return out, lse
}

// smallBatch is self-attention over lengths 3, 0 and 5, with its right result.
type smallBatch struct {
	x, offsets *Tensor
	want       []float64
}

func newSmallBatch(s *Stream, seed int64) smallBatch {
	x := randomTensor(s, seed, Float32, 8, 2, 16)
	want, _ := referenceAttention(x, x, x, []sequence{{0, 3, 0, 3}, {3, 5, 3, 5}},
		func(dot float64, _ scorePoint) float64 { return dot / 4 }, nil)
	batch := smallBatch{x, int32s(s, 0, 3, 3, 8), want}
	ok(s.Synchronize())
	return batch
}

func (b smallBatch) run(s *Stream, out *Tensor) (*Tensor, error) {
	return s.Attention(b.x, b.x, b.x, &AttentionOptions{QOffsets: b.offsets, Out: out})
}

// verify runs the batch and checks its result. It is safe in any goroutine.
func (b smallBatch) verify(s *Stream) error {
	out, err := b.run(s, nil)
	if err != nil {
		return err
	}
	defer out.Close()
	return mismatch(valuesOf(out), b.want, tolerances[Float32])
}
