// Compares sentences with an embedding model, on a GPU if there is one.
//
//	go run ./embed [--vectors] FOLDER SENTENCE...
//
// FOLDER is a Hugging Face model's, such as a download of sentence-transformers/all-MiniLM-L6-v2.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math"

	"serrate"
)

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i] * b[i])
	}
	return sum
}

func main() {
	log.SetFlags(0)
	printsVectors := flag.Bool("vectors", false, "print each sentence's vector too")
	if flag.Parse(); flag.NArg() < 2 {
		log.Fatal("usage: embed [--vectors] FOLDER SENTENCE...")
	}
	model, err := serrate.LoadTextModel(flag.Arg(0), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	sentences := flag.Args()[1:]
	embedded, err := model.Embed(context.Background(), sentences, nil)
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println("device:", model.Info().Device)
	for i, a := range embedded.Vectors {
		if *printsVectors {
			fmt.Println(a)
		}
		for j, b := range embedded.Vectors[:i] {
			fmt.Printf("%.4f  %s | %s\n", dot(a, b)/math.Sqrt(dot(a, a)*dot(b, b)), sentences[j], sentences[i])
		}
	}
}
