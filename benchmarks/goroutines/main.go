// Times callers that each embed one text at a time: one goroutine, and then 64, whose calls the library merges.
//
//	go run . [--time 3s] FOLDER FILE
//
// FOLDER is a model's, and FILE has a sentence on each line. It runs on a GPU if there is one. Before a figure is taken,
// the same callers run for as long again, and their vectors are checked against those of one large call.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"sort"
	"strings"
	"sync"
	"time"

	"serrate"
)

const manyCallers, mostTexts = 64, 4096

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func cosine(a, b []float32) float64 {
	var ab, aa, bb float32
	for i := range a {
		ab, aa, bb = ab+a[i]*b[i], aa+a[i]*a[i], bb+b[i]*b[i]
	}
	return float64(ab) / math.Sqrt(float64(aa)*float64(bb))
}

// run returns the calls in a second, and the time of each in rising order. Each caller goes through the texts from a
// place of its own, in long steps, so that a short run sees all parts of the file.
func run(callers, texts int, duration time.Duration, call func(text int)) (rate float64, times []time.Duration) {
	const step = 7919 // A prime above mostTexts, so no text is left out.
	own, start := make([][]time.Duration, callers), time.Now()
	var group sync.WaitGroup
	for caller := range own {
		group.Add(1)
		go func(caller int) {
			defer group.Done()
			for text := caller * texts / callers; len(own[caller]) == 0 || time.Since(start) < duration; {
				began := time.Now()
				call(text)
				own[caller], text = append(own[caller], time.Since(began)), (text+step)%texts
			}
		}(caller)
	}
	group.Wait()
	seconds := time.Since(start).Seconds()
	for _, each := range own {
		times = append(times, each...)
	}
	sort.Slice(times, func(a, b int) bool { return times[a] < times[b] })
	return float64(len(times)) / seconds, times
}

func main() {
	log.SetFlags(0)
	duration := flag.Duration("time", 3*time.Second, "how long each figure is measured")
	if flag.Parse(); flag.NArg() != 2 {
		log.Fatal("usage: goroutines [--time 3s] FOLDER FILE")
	}
	texts := strings.FieldsFunc(string(must(os.ReadFile(flag.Arg(1)))), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(texts) == 0 {
		log.Fatalf("%s has no sentence", flag.Arg(1))
	} else if len(texts) > mostTexts {
		texts = texts[:mostTexts]
	}
	model := must(serrate.LoadTextModel(flag.Arg(0), nil))
	defer model.Close()
	wanted := must(model.Embed(context.Background(), texts, nil)).Vectors
	embed := func(i int) []float32 { return must(model.Embed(context.Background(), texts[i:i+1], nil)).Vectors[0] }

	fmt.Printf("\n## goroutines, %d sentences, %v, %v\n\n", len(texts), model.Info().Device, model.Info().DType)
	fmt.Println("| goroutines | texts a second | against one | median, us | 99th percentile, us |\n|--:|--:|--:|--:|--:|")
	var alone float64
	for _, callers := range []int{1, manyCallers} {
		run(callers, len(texts), *duration, func(i int) {
			if found := cosine(embed(i), wanted[i]); !(found >= 0.999) {
				log.Fatalf("with %d goroutines, sentence %d has a cosine of %v with itself", callers, i+1, found)
			}
		})
		rate, times := run(callers, len(texts), *duration, func(i int) { embed(i) })
		if callers == 1 {
			alone = rate
		}
		fmt.Printf("| %d | %.0f | %.2f | %d | %d |\n", callers, rate, rate/alone, times[len(times)/2].Microseconds(),
			times[len(times)*99/100].Microseconds())
	}
}
