package serrate

import (
	"runtime"

	"serrate/internal/native"
)

// Passes is a set of the optimiser's passes, joined by |.
type Passes int32

// The passes.
const (
	AllPasses             Passes = native.SERRATE_PASS_ALL
	NormalizePass         Passes = native.SERRATE_PASS_NORMALIZE
	NormFusePass          Passes = native.SERRATE_PASS_NORM_FUSE
	ActivationFusePass    Passes = native.SERRATE_PASS_ACTIVATION_FUSE
	LinearFusePass        Passes = native.SERRATE_PASS_LINEAR_FUSE
	AttentionFusePass     Passes = native.SERRATE_PASS_ATTENTION_FUSE
	EmbeddingNormFusePass Passes = native.SERRATE_PASS_EMBEDDING_NORM_FUSE
	ResidualNormFusePass  Passes = native.SERRATE_PASS_RESIDUAL_NORM_FUSE
	RemovePaddingPass     Passes = native.SERRATE_PASS_REMOVE_PADDING
)

// ModelOptions are the options of [Context.LoadModel] and [Context.NewModel].
type ModelOptions struct {
	DisabledPasses Passes // AllPasses runs the graph as it came.
	DType          DType  // The type to compute in; by default, the graph's. Inputs and outputs keep theirs.
	Int8Linears    bool   // Quantise the products with weights, which costs accuracy.
	AllowTF32      bool   // Let a GPU round float32 operands to TF32, which is faster.
	DumpDirectory  string // Where to write the program before and after the passes, once for each program.
}

// TensorInfo describes an input or an output of a model.
type TensorInfo struct {
	Name  string
	DType DType
	Shape []int // -1 where the size varies from run to run.
}

// Model is a graph, optimised and with its weights on one device. It takes any batch size and length, and many
// goroutines may run it at once.
type Model struct {
	life            lifetime
	handle          *native.Model
	device          *device
	inputs, outputs []TensorInfo
}

// LoadModel loads an ONNX file onto the context's device. nil selects every default.
func (ctx *Context) LoadModel(path string, options *ModelOptions) (*Model, error) {
	return ctx.makeModel(orZero(options), func(raw *native.ModelOptions, made **native.Model) error {
		if err := requireText("\x00", path); err != nil {
			return err
		}
		return check(native.ModelLoad(ctx.device.handle, path, raw, made))
	})
}

// NewModel is [Context.LoadModel] for a graph.
func (ctx *Context) NewModel(graph *Graph, options *ModelOptions) (*Model, error) {
	return ctx.makeModel(orZero(options), func(raw *native.ModelOptions, made **native.Model) error {
		return graph.use(false, func() *native.Error {
			return native.ModelCreate(ctx.device.handle, graph.handle, raw, made)
		})
	})
}

// Close frees the model once its runs have finished. The error is always nil.
func (m *Model) Close() error {
	if m != nil && m.life.close() {
		native.ModelDestroy(m.handle)
	}
	return nil
}

// Inputs describes what [Model.Run] takes, in the graph's order.
func (m *Model) Inputs() []TensorInfo { return convert(m.inputs, TensorInfo.clone) }

// Outputs describes what [Model.Run] gives, in the graph's order.
func (m *Model) Outputs() []TensorInfo { return convert(m.outputs, TensorInfo.clone) }

// Run computes every output into a new tensor on s, a stream of the model's context. Each input is contiguous, and on
// that device or the CPU; a mask on the CPU saves a GPU a wait. Where padding was removed, outputs at padded positions
// are zeros.
func (m *Model) Run(s *Stream, inputs map[string]*Tensor) (map[string]*Tensor, error) {
	return m.RunInto(s, inputs, nil)
}

// RunInto is [Model.Run], but writes the outputs that out names to its tensors.
func (m *Model) RunInto(s *Stream, inputs, out map[string]*Tensor) (map[string]*Tensor, error) {
	c := s.begin()
	defer c.end()
	if c.err != nil || c.fail(m.acquire()) != nil {
		return nil, c.err
	}
	defer m.release()
	if s.device != m.device {
		c.fail(failure(ErrInvalidArgument, "the stream belongs to another context than the model"))
	}
	c.fail(requireKnown("input", inputs, m.inputs))
	c.fail(requireKnown("output", out, m.outputs))
	// One spare element gives an empty list an address.
	sources, targets := make([]native.Tensor, len(m.inputs)+1), make([]native.Tensor, len(m.outputs)+1)
	inputCount := int64(len(m.inputs))
	for i, port := range m.inputs {
		sources[i] = c.use(inputs[port.Name])
	}
	results := make(map[string]*Tensor, len(m.outputs))
	for i, port := range m.outputs {
		var sized native.Tensor
		c.do(func(_ *native.Context, stream uintptr) *native.Error {
			return native.ModelSizeOutput(m.handle, &sources[0], inputCount, int64(i), &sized, stream)
		})
		results[port.Name] = c.output(out[port.Name], DType(sized.Dtype), convert(sized.Shape[:sized.Rank], toInt)...)
		targets[i] = c.use(results[port.Name])
	}
	if c.do(func(_ *native.Context, stream uintptr) *native.Error {
		return native.ModelRun(m.handle, &sources[0], inputCount, &targets[0], int64(len(m.outputs)), stream)
	}) != nil {
		return nil, c.err
	}
	return results, nil
}

// MemoryStatistics describes the working memory of the model's runs, which leaves out the weights.
func (m *Model) MemoryStatistics() (MemoryStatistics, error) {
	if err := m.acquire(); err != nil {
		return MemoryStatistics{}, err
	}
	defer m.release()
	var raw native.AllocatorStatistics
	err := check(native.ModelMemoryStatistics(m.handle, &raw))
	return toMemoryStatistics(raw), err
}

// Report tells what was fused, and why each softmax that is left was not. Like the other texts, it is empty once the
// model is closed.
func (m *Model) Report() string { return m.text(native.SERRATE_TEXT_REPORT) }

// Dump returns the program that runs, with each value's type and shape.
func (m *Model) Dump() string { return m.text(native.SERRATE_TEXT_DUMP) }

// ImportedDump returns the program as it was before the passes.
func (m *Model) ImportedDump() string { return m.text(native.SERRATE_TEXT_IMPORTED_DUMP) }

// Graphviz returns the program that runs, in the DOT language.
func (m *Model) Graphviz() string { return m.text(native.SERRATE_TEXT_GRAPHVIZ) }

// OperatorCounts counts the nodes of each operator in the program that runs. Fused attention is "attention".
func (m *Model) OperatorCounts() map[string]int {
	if m.acquire() != nil {
		return nil
	}
	defer m.release()
	counts := map[string]int{}
	for {
		name := native.ModelOperatorName(m.handle, int64(len(counts)))
		if name == "" {
			return counts
		}
		counts[name] = int(native.ModelOperatorCount(m.handle, name))
	}
}

func (ctx *Context) makeModel(o *ModelOptions, entry func(*native.ModelOptions, **native.Model) error) (*Model, error) {
	c := ctx.begin()
	defer c.end()
	if c.fail(requireText("\x00", o.DumpDirectory)) != nil {
		return nil, c.err
	}
	var handle *native.Model // Not a field: cgo refuses a pointer into a struct that holds Go pointers.
	c.fail(entry(&native.ModelOptions{
		DisabledPasses: int32(o.DisabledPasses),
		Dtype:          int32(o.DType),
		Int8Linears:    flag(o.Int8Linears),
		AllowTf32:      flag(o.AllowTF32),
	}, &handle))
	m := &Model{handle: handle, device: ctx.device}
	if c.err == nil && o.DumpDirectory != "" {
		c.fail(check(native.ModelWriteDumps(m.handle, o.DumpDirectory)))
	}
	m.inputs = m.describe(c, native.ModelInputCount, native.ModelInputName, native.ModelDescribeInput)
	m.outputs = m.describe(c, native.ModelOutputCount, native.ModelOutputName, native.ModelDescribeOutput)
	if c.err != nil {
		m.Close()
		return nil, c.err
	}
	runtime.SetFinalizer(m, (*Model).Close)
	return m, nil
}

func (m *Model) describe(
	c *call,
	count func(*native.Model) int64,
	name func(*native.Model, int64) string,
	entry func(*native.Model, int64, *native.Tensor) *native.Error,
) (ports []TensorInfo) {
	for i := int64(0); i < count(m.handle); i++ {
		var raw native.Tensor
		c.fail(check(entry(m.handle, i, &raw)))
		ports = append(ports, TensorInfo{name(m.handle, i), DType(raw.Dtype), convert(raw.Shape[:raw.Rank], toInt)})
	}
	return ports
}

func (m *Model) text(kind int32) string {
	if m.acquire() != nil {
		return ""
	}
	defer m.release()
	return native.ModelText(m.handle, kind)
}

func (m *Model) acquire() error {
	if m == nil || m.handle == nil {
		return failure(ErrInvalidArgument, "the model is nil or zero")
	}
	if !m.life.acquire() {
		return failure(ErrClosed, "the model is closed")
	}
	return nil
}

func (m *Model) release() {
	if m.life.release() {
		native.ModelDestroy(m.handle)
	}
}

func (info TensorInfo) clone() TensorInfo {
	info.Shape = append([]int{}, info.Shape...)
	return info
}

func requireKnown(role string, given map[string]*Tensor, ports []TensorInfo) error {
	for name := range given {
		isKnown := false
		for _, port := range ports {
			isKnown = isKnown || port.Name == name
		}
		if !isKnown {
			names := convert(ports, func(port TensorInfo) string { return port.Name })
			return failure(ErrInvalidArgument, "the model has no %s %q; it has %q", role, name, names)
		}
	}
	return nil
}
