package serrate

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"

	"serrate/internal/native"
)

// Graph is a model's description in ONNX's operators, whose values go by name. [Context.NewModel] checks it and makes it
// runnable. It belongs to no device.
type Graph struct {
	lock   sync.RWMutex
	handle *native.Graph
}

// Attributes are a node's attributes by name. Each is a number, a string, or a slice of numbers.
type Attributes map[string]any

// NewGraph makes an empty graph whose operators mean what they do in ONNX's opset, from 11 to 28.
func NewGraph(opset int) (*Graph, error) {
	return makeGraph(func(made **native.Graph) *native.Error { return native.GraphCreate(int64(opset), made) })
}

// LoadGraph reads an ONNX file and its external data. No file is needed afterwards.
func LoadGraph(path string) (*Graph, error) {
	if err := requireText("\x00", path); err != nil {
		return nil, err
	}
	return makeGraph(func(made **native.Graph) *native.Error { return native.GraphLoad(path, made) })
}

// ParseGraph copies the contents of an ONNX file that has no external data, such as an embedded one.
func ParseGraph(contents []byte) (*Graph, error) {
	return makeGraph(func(made **native.Graph) *native.Error {
		return native.GraphParse(startOf(contents), int64(len(contents)), made)
	})
}

// Close frees the graph. Models that were made from it keep working. The error is always nil.
func (g *Graph) Close() error {
	if g != nil {
		g.lock.Lock()
		defer g.lock.Unlock()
		native.GraphDestroy(g.handle)
		g.handle = nil
	}
	return nil
}

// AddInput adds an input. Each size is a number, or a name for one that each run chooses.
func (g *Graph) AddInput(name string, dtype DType, shape ...any) error {
	for _, size := range shape {
		// Anything else, such as a whole []int, would print as one name.
		if value := reflect.ValueOf(size); !value.CanInt() && !value.CanUint() && value.Kind() != reflect.String {
			return failure(ErrInvalidArgument, "shape holds %v, a %T; each size must be an integer or a string", size, size)
		}
	}
	sizes := convert(shape, func(size any) string { return fmt.Sprint(size) })
	return g.change(append(sizes, name), func() *native.Error {
		return native.GraphAddInput(g.handle, name, int32(dtype), strings.Join(sizes, ","))
	})
}

// AddConstant adds a copy of a tensor that is on the CPU.
func (g *Graph) AddConstant(name string, value *Tensor) error {
	if err := value.acquire(); err != nil {
		return err
	}
	defer value.memory.release()
	raw := value.raw
	return g.change([]string{name}, func() *native.Error { return native.GraphAddConstant(g.handle, name, &raw) })
}

// AddNode adds a node of an ONNX operator, such as "MatMul". An empty name is an absent input or output.
func (g *Graph) AddNode(operator string, inputs, outputs []string, attributes Attributes) error {
	var items []string
	for name, value := range attributes {
		// A slice prints with spaces between its elements.
		items = append(items, name+"="+strings.ReplaceAll(fmt.Sprint(value), " ", ","))
	}
	if err := requireText("\x00", items...); err != nil {
		return err
	}
	return g.change(append(append([]string{operator}, inputs...), outputs...), func() *native.Error {
		return native.GraphAddNode(g.handle, operator, strings.Join(inputs, ","), strings.Join(outputs, ","),
			strings.Join(items, ","))
	})
}

// AddOutput makes the value of this name the next output.
func (g *Graph) AddOutput(name string) error {
	return g.change([]string{name}, func() *native.Error { return native.GraphAddOutput(g.handle, name) })
}

func makeGraph(entry func(**native.Graph) *native.Error) (*Graph, error) {
	g := &Graph{}
	if err := check(entry(&g.handle)); err != nil {
		return nil, err
	}
	runtime.SetFinalizer(g, (*Graph).Close)
	return g, nil
}

func (g *Graph) change(names []string, entry func() *native.Error) error {
	if err := requireText("\x00,", names...); err != nil {
		return err
	}
	return g.use(true, entry)
}

func (g *Graph) use(isChange bool, entry func() *native.Error) error {
	if g == nil {
		return failure(ErrInvalidArgument, "the graph is nil")
	}
	var lock sync.Locker = &g.lock
	if !isChange {
		lock = g.lock.RLocker()
	}
	lock.Lock()
	defer lock.Unlock()
	if g.handle == nil {
		return failure(ErrClosed, "the graph is closed")
	}
	return check(entry())
}

// requireText refuses what C would cut short, or split into items.
func requireText(forbidden string, texts ...string) error {
	for _, text := range texts {
		if at := strings.IndexAny(text, forbidden); at >= 0 {
			return failure(ErrInvalidArgument, "%q holds %q, which it must not", text, text[at])
		}
	}
	return nil
}
