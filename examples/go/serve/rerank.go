package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"sort"
	"strings"

	"serrate"
)

// The query is read again with each text, so a small body could otherwise ask for gigabytes.
const maxRepeatedBytes = 16 << 20

var errEmpty = invalid("", "query and texts must not be empty")

type reranker struct{ *serrate.TextModel }

type rerankRequest struct {
	Query               string    `json:"query"`
	Texts               []*string `json:"texts"`
	RawScores           bool      `json:"raw_scores"`
	ReturnText          bool      `json:"return_text"`
	Truncate            *bool     `json:"truncate"`
	TruncationDirection string    `json:"truncation_direction"`
}

type rank struct {
	Index int     `json:"index"`
	Score float64 `json:"score"`
	Text  *string `json:"text,omitempty"`
}

func (m reranker) answer(until context.Context, request *rerankRequest) (any, error) {
	count := len(request.Texts)
	switch direction := strings.ToLower(request.TruncationDirection); {
	case request.Query == "" || count == 0:
		return nil, errEmpty
	case count > maxInputs:
		return nil, unprocessable("there are %d texts; the limit is %d", count, maxInputs)
	case count*len(request.Query) > maxRepeatedBytes:
		return nil, unprocessable("the query, once for each text, has more than %d bytes", maxRepeatedBytes)
	case direction != "" && direction != "right":
		return nil, unprocessable("truncation_direction must be right")
	}
	queries, texts := make([]string, count), make([]string, count)
	for i, text := range request.Texts {
		if text == nil {
			return nil, unprocessable("texts[%d] is null", i)
		}
		queries[i], texts[i] = request.Query, *text
	}
	options := serrate.TextOptions{RefuseLongTexts: request.Truncate != nil && !*request.Truncate}
	scores, err := m.ScorePairs(until, queries, texts, &options)
	if errors.Is(err, serrate.ErrInvalidArgument) {
		return nil, unprocessable("%v", err)
	} else if err != nil {
		return nil, err
	}
	ranks := make([]rank, count)
	for i, logits := range scores.Logits {
		ranks[i] = rank{Index: i, Score: float64(logits[0])}
		if !request.RawScores {
			ranks[i].Score = 1 / (1 + math.Exp(-ranks[i].Score))
		}
		if request.ReturnText {
			ranks[i].Text = &texts[i]
		}
	}
	sort.SliceStable(ranks, func(a, b int) bool { return ranks[a].Score > ranks[b].Score })
	return ranks, nil
}

func unprocessable(format string, values ...any) error {
	return &refusal{http.StatusUnprocessableEntity, "", fmt.Sprintf(format, values...)}
}

func rerankError(r *refusal) any {
	kind := "Validation"
	switch {
	case r == errEmpty:
		kind = "Empty"
	case r.status == http.StatusTooManyRequests:
		kind = "Overloaded"
	case r.status >= 500:
		kind = "Backend"
	}
	return object{"error": r.message, "error_type": kind}
}
