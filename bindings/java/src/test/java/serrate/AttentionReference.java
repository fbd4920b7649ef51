package serrate;

import java.util.List;

/** Attention in float64, on tensors whose last two axes are heads and dim. lse is [heads, rows]. */
record AttentionReference(double[] out, double[] lse) {
  /** A run of query rows and the key rows that it sees. */
  record Sequence(int firstQuery, int queries, int firstKey, int keys) {}

  /** i and j count within sequence b; distance is from the query's bottom-right position to the key. */
  record Point(int b, int head, int i, int j, int keys, int distance) {}

  /** Turns a dot product into a score; -Infinity hides the key. */
  interface Rule {
    double score(double dot, Point at);
  }

  static double keptIf(boolean visible, double score) {
    return visible ? score : Double.NEGATIVE_INFINITY;
  }

  static AttentionReference of(Tensor q, Tensor k, Tensor v, List<Sequence> sequences, Rule rule, double... sinks) {
    double[] qs = Support.valuesOf(q);
    double[] ks = Support.valuesOf(k);
    double[] vs = Support.valuesOf(v);
    int heads = (int) q.size(-2);
    int kvHeads = (int) k.size(-2);
    int dim = (int) q.size(-1);
    int valueDim = (int) v.size(-1);
    int rows = qs.length / heads / dim;
    var result = new AttentionReference(new double[rows * heads * valueDim], new double[heads * rows]);
    for (int b = 0; b < sequences.size(); b++) {
      Sequence s = sequences.get(b);
      for (int index = 0; index < s.queries * heads; index++) {
        int i = index / heads;
        int head = index % heads;
        int query = s.firstQuery * heads + index;
        double total = sinks.length == 0 ? 0 : Math.exp(sinks[head]);
        for (int j = 0; j < s.keys; j++) {
          int key = (s.firstKey + j) * kvHeads + head / (heads / kvHeads);
          double dot = 0;
          for (int d = 0; d < dim; d++) {
            dot += qs[query * dim + d] * ks[key * dim + d];
          }
          double weight = Math.exp(rule.score(dot, new Point(b, head, i, j, s.keys, j - (i + s.keys - s.queries))));
          total += weight;
          for (int d = 0; d < valueDim; d++) {
            result.out[query * valueDim + d] += weight * vs[key * valueDim + d];
          }
        }
        for (int d = 0; d < valueDim && total > 0; d++) {
          result.out[query * valueDim + d] /= total;
        }
        result.lse[head * rows + s.firstQuery + i] = Math.log(total);
      }
    }
    return result;
  }
}
