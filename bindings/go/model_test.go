package serrate

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// y = Neg(x) for x of shape [n], as protobuf.
const negateFile = ":\x25\x0a\x0b\x0a\x01x\x12\x01y\x22\x03Neg" +
	"\x5a\x11\x0a\x01x\x12\x0c\x0a\x0a\x08\x01\x12\x06\x0a\x04\x12\x02nn\x62\x03\x0a\x01y" + "\x42\x02\x10\x11"

// layerGraph is transpose(relu(x * [[1, 2], [3, 4]])).
func layerGraph() *Graph {
	host := openBackend("cpu")
	defer host.Close()
	weight := must(FromSlice(host.Stream, []float32{1, 3, 2, 4}, 2, 2))
	defer weight.Close()
	g := must(NewGraph(20))
	ok(g.AddInput("x", Float32, "rows", 2))
	ok(g.AddConstant("weight", must(weight.Transpose(0, 1))))
	ok(g.AddNode("MatMul", []string{"x", "weight"}, []string{"product"}, nil))
	ok(g.AddNode("Relu", []string{"product"}, []string{"kept"}, nil))
	ok(g.AddNode("Transpose", []string{"kept"}, []string{"y"}, Attributes{"perm": []int{1, 0}}))
	ok(g.AddOutput("y"))
	return g
}

func TestModelRunsAtAnySizeOnManyStreams(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		graph := layerGraph()
		model := must(ctx.NewModel(graph, nil))
		graph.Close()
		defer model.Close()
		requireEqual(t, model.Inputs(), []TensorInfo{{"x", Float32, []int{-1, 2}}})
		requireEqual(t, model.Outputs(), []TensorInfo{{"y", Float32, []int{2, -1}}})
		wanted := [][]float32{{}, {4, 6}, {4, 0, 6, 0}, {4, 0, 1, 6, 0, 0}}
		found := make([][]float32, len(wanted))
		var group sync.WaitGroup
		for rows := range wanted {
			group.Add(1)
			go func(rows int) {
				defer group.Done()
				s := must(ctx.NewStream())
				defer s.Close()
				x := must(FromSlice(s, []float32{1, 1, -1, 0, -2, 1}[:2*rows], rows, 2))
				found[rows] = must(ToSlice[float32](must(model.Run(s, map[string]*Tensor{"x": x}))["y"]))
			}(rows)
		}
		group.Wait()
		requireEqual(t, found, wanted)
		requireEqual(t, must(model.MemoryStatistics()).PeakUsedBytes > 0, true)
	})
}

func TestModelOptionalInputs(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		graph := layerGraph()
		ok(graph.AddInput("weight", Float32, 2, "columns"))
		ok(graph.AddOutput("weight"))
		model := must(ctx.NewModel(graph, nil))
		defer model.Close()
		requireEqual(t, model.Inputs(), []TensorInfo{{"x", Float32, []int{-1, 2}}})
		requireEqual(t, model.OptionalInputs(), []TensorInfo{{"weight", Float32, []int{2, -1}}})
		x, weight := must(FromSlice(ctx.Stream, []float32{1, 1}, 1, 2)), must(FromSlice(ctx.Stream, []float32{5, 6}, 2, 1))
		given := must(model.Run(ctx.Stream, map[string]*Tensor{"x": x, "weight": weight}))
		requireEqual(t, must(ToSlice[float32](given["y"])), []float32{11})
		requireEqual(t, must(ToSlice[float32](given["weight"])), []float32{5, 6})
		usual := must(model.Run(ctx.Stream, map[string]*Tensor{"x": x}))
		requireEqual(t, must(ToSlice[float32](usual["y"])), []float32{4, 6})
		requireError(t, errorOf(model.RunPacked(ctx.Stream, map[string]*Tensor{"weight": weight}, int32s(ctx.Stream, 0))),
			ErrInvalidArgument, `"weight" is optional`)
	})
}

func TestModelOptionsAndTexts(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		graph, folder := layerGraph(), t.TempDir()
		fused := must(ctx.NewModel(graph, &ModelOptions{DType: BFloat16, DumpDirectory: folder}))
		requireEqual(t, fused.OperatorCounts(), map[string]int{"linear": 1, "transpose": 1})
		requireEqual(t, convert(must(filepath.Glob(folder+"/*")), readText), []string{fused.Dump(), fused.ImportedDump()})
		requireEqual(t, strings.Contains(fused.Report(), "linear") && strings.HasPrefix(fused.Graphviz(), "digraph"), true)
		for _, passes := range []Passes{AllPasses, LinearFusePass | RemovePaddingPass} {
			requireEqual(t, must(ctx.NewModel(graph, &ModelOptions{DisabledPasses: passes})).OperatorCounts()["matmul"], 1)
		}
		// bfloat16 cannot hold 1.001.
		out := map[string]*Tensor{"y": must(ctx.Empty(Float32, 2, 1))}
		x := must(FromSlice(ctx.Stream, []float32{1.001, 0}, 1, 2))
		requireEqual(t, must(fused.RunInto(ctx.Stream, map[string]*Tensor{"x": x}, out))["y"] == out["y"], true)
		requireEqual(t, must(ToSlice[float32](out["y"])), []float32{1, 2})
	})
}

func TestModelStopsAndGivesMemoryBack(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		model := must(ctx.NewModel(layerGraph(), nil))
		defer model.Close()
		inputs := map[string]*Tensor{"x": must(FromSlice(ctx.Stream, []float32{1, 1}, 1, 2))}
		until, cancel := context.WithCancel(context.Background())
		requireClose(t, must(model.RunContext(until, ctx.Stream, inputs, nil))["y"], []float64{4, 6})
		cancel()
		requireError(t, errorOf(model.RunContext(until, ctx.Stream, inputs, nil)), ErrCancelled, "cancelled")
		requireEqual(t, must(model.MemoryStatistics()).ReservedBytes > 0, true)
		ok(model.Trim())
		requireEqual(t, must(model.MemoryStatistics()).ReservedBytes == 0, true)
		requireClose(t, must(model.Run(ctx.Stream, inputs))["y"], []float64{4, 6})
	})
}

func TestModelZeroesPaddingOnlyIfAsked(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		g := must(NewGraph(23))
		ok(g.AddInput("x", Float32, "batch", "length", 1))
		ok(g.AddInput("mask", Int32, "batch", "length"))
		ok(g.AddNode("Constant", nil, []string{"axes"}, Attributes{"value_ints": []int{1, 2}}))
		ok(g.AddNode("Cast", []string{"mask"}, []string{"real"}, Attributes{"to": 9}))
		ok(g.AddNode("Unsqueeze", []string{"real", "axes"}, []string{"keys"}, nil))
		ok(g.AddNode("Attention", []string{"x", "x", "x", "keys"}, []string{"y"}, Attributes{"q_num_heads": 1, "kv_num_heads": 1}))
		ok(g.AddOutput("y"))
		inputs := map[string]*Tensor{
			"x":    must(FromSlice(ctx.Stream, []float32{3, 5}, 1, 2, 1)),
			"mask": must(FromSlice(ctx.Stream, []int32{1, 0}, 1, 2)),
		}
		for zeros, wanted := range map[bool][]float64{false: {3, 3}, true: {3, 0}} {
			model := must(ctx.NewModel(g, &ModelOptions{ZeroPadding: zeros}))
			requireClose(t, must(model.Run(ctx.Stream, inputs))["y"], wanted)
		}
	})
}

func TestModelFromAFile(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		path, host := filepath.Join(t.TempDir(), "é.onnx"), openBackend("cpu")
		defer host.Close()
		ok(os.WriteFile(path, []byte(negateFile), 0o600))
		for _, model := range []*Model{
			must(ctx.LoadModel(path, nil)),
			must(ctx.NewModel(must(LoadGraph(path)), nil)),
			must(ctx.NewModel(must(ParseGraph([]byte(negateFile))), nil)),
		} {
			x := must(FromSlice(host.Stream, []float32{1, -2}))
			requireClose(t, must(model.Run(ctx.Stream, map[string]*Tensor{"x": x}))["y"], []float64{-1, 2})
		}
		requireError(t, errorOf(ParseGraph([]byte(negateFile[:20]))), ErrFile, "truncated")
		requireError(t, errorOf(ctx.LoadModel(path+"\x00", nil)), ErrInvalidArgument, "must not")
	})
}

func TestModelRefusesMisuse(t *testing.T) {
	ctx, other, graph := openBackend("cpu"), openBackend("cpu"), layerGraph()
	defer ctx.Close()
	defer other.Close()
	model, x := must(ctx.NewModel(graph, nil)), must(ctx.Zeros(Float32, 1, 2))
	run := func(s *Stream, name string, x *Tensor) error {
		return errorOf(model.Run(s, map[string]*Tensor{name: x}))
	}
	requireError(t, run(ctx.Stream, "z", x), ErrInvalidArgument, `no input "z"; it has ["x"]`)
	requireError(t, run(ctx.Stream, "x", nil), ErrInvalidArgument, "input 'x' is absent")
	requireError(t, run(ctx.Stream, "x", int32s(ctx.Stream, 1)), ErrInvalidArgument, "the model takes float32[rows, 2]")
	requireError(t, run(other.Stream, "x", x), ErrInvalidArgument, "another context")
	requireError(t, graph.AddInput("z", Float32, []int{2, 3}), ErrInvalidArgument, "shape holds [2 3], a []int")
	requireError(t, graph.AddInput("z", Float32, 2, nil), ErrInvalidArgument, "shape holds <nil>")
	requireError(t, graph.AddOutput("a,b"), ErrInvalidArgument, "holds ','")
	ok(graph.AddNode("Det", []string{"x"}, []string{"d"}, nil))
	requireError(t, errorOf(ctx.NewModel(graph, nil)), ErrUnsupported, "operator Det, at node 'd'")
	graph.Close()
	model.Close()
	requireError(t, run(ctx.Stream, "x", x), ErrClosed, "the model is closed")
	requireError(t, errorOf(ctx.NewModel(graph, nil)), ErrClosed, "the graph is closed")
}
