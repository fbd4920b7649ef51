// Serves OpenAI's /v1/embeddings and text-embeddings-inference's /rerank, on a GPU if there is one.
//
//	go run ./serve --embed FOLDER --rerank FOLDER
//
// Each request calls the model by itself, and the library merges the calls into batches. There is no authentication
// and no TLS: put a proxy in front before listening beyond loopback. No text of a request is ever logged.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"mime"
	"net"
	"net/http"
	"path/filepath"
	"time"
	"unicode/utf8"

	"serrate"
)

const (
	maxBodyBytes = 2 << 20
	maxInputs    = 2048
	maxRequests  = 512 // Each one holds a thread while it is in the library.
	readTimeout  = 10 * time.Second
	workTimeout  = 60 * time.Second
)

// refusal is an error that the client is told of. param names the field at fault, if one is.
type refusal struct {
	status         int
	param, message string
}

func (r *refusal) Error() string { return r.message }

func invalid(param, format string, values ...any) error {
	return &refusal{http.StatusBadRequest, param, fmt.Sprintf(format, values...)}
}

func refusalOf(err error) (r *refusal) {
	switch {
	case errors.As(err, &r):
		return r
	case errors.Is(err, serrate.ErrInvalidArgument):
		return &refusal{http.StatusBadRequest, "", err.Error()}
	case errors.Is(err, serrate.ErrCancelled):
		return &refusal{http.StatusServiceUnavailable, "", fmt.Sprint("the request took more than ", workTimeout)}
	}
	log.Print(err)
	return &refusal{http.StatusInternalServerError, "", "the model failed; the server's log says why"}
}

func decode(w http.ResponseWriter, r *http.Request, request any) error {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return &refusal{http.StatusMethodNotAllowed, "", "the method must be POST"}
	}
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return &refusal{http.StatusUnsupportedMediaType, "", "Content-Type must be application/json"}
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if errors.As(err, new(*http.MaxBytesError)) {
		return &refusal{http.StatusRequestEntityTooLarge, "", fmt.Sprintf("the body has more than %d bytes", maxBodyBytes)}
	}
	if err != nil || !utf8.Valid(body) || !json.Valid(body) {
		return invalid("", "the body is not complete JSON in UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(request); err != nil {
		return invalid("", "%v", err)
	}
	return nil
}

var places = make(chan struct{}, maxRequests)

// route serves JSON. errorBody gives a refusal the shape that the route's clients expect.
func route[Request any](path string, answer func(context.Context, *Request) (any, error), errorBody func(*refusal) any) {
	run := func(w http.ResponseWriter, r *http.Request) ([]byte, error) {
		var request Request
		if err := decode(w, r, &request); err != nil {
			return nil, err
		}
		until, cancel := context.WithTimeout(r.Context(), workTimeout)
		defer cancel()
		reply, err := answer(until, &request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	}
	http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		var body []byte
		var err error
		select {
		case places <- struct{}{}:
			defer func() { <-places }() // Only once the reply is written, since it takes memory until then.
			body, err = run(w, r)
		default:
			err = &refusal{http.StatusTooManyRequests, "", "the server is full; try again"}
		}
		if err != nil {
			refused := refusalOf(err)
			w.WriteHeader(refused.status)
			body, _ = json.Marshal(errorBody(refused))
		}
		w.Write(body)
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	embedFolder := flag.String("embed", "", "the `folder` of an embedding model, for /v1/embeddings")
	rerankFolder := flag.String("rerank", "", "the `folder` of a cross-encoder, for /rerank")
	address := flag.String("listen", "127.0.0.1:8080", "the `address` to listen on; port 0 takes a free one")
	if flag.Parse(); flag.NArg() > 0 || *embedFolder+*rerankFolder == "" {
		log.Fatal("usage: serve [--embed FOLDER] [--rerank FOLDER] [--listen ADDRESS], with at least one folder")
	}
	if *embedFolder != "" {
		model := embedder{must(serrate.LoadTextModel(*embedFolder, nil)), filepath.Base(*embedFolder)}
		route("/v1/embeddings", model.answer, openAIError)
	}
	if *rerankFolder != "" {
		model := reranker{must(serrate.LoadTextModel(*rerankFolder, nil))}
		if labels := len(model.Info().Labels); labels != 1 {
			log.Fatalf("%s gives %d scores for a pair; a reranker gives one", *rerankFolder, labels)
		}
		route("/rerank", model.answer, rerankError)
	}
	listener := must(net.Listen("tcp", *address))
	log.Printf("listening on http://%v", listener.Addr())
	server := http.Server{
		ReadTimeout: readTimeout, WriteTimeout: 2*readTimeout + workTimeout, IdleTimeout: time.Minute,
		MaxHeaderBytes: 16 << 10,
	}
	log.Fatal(server.Serve(listener))
}
