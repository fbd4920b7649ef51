package serrate

import (
	"context"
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
	FP8Linears     bool   // The same to FP8, which gains only on Hopper.
	AllowTF32      bool   // Let a GPU round float32 operands to TF32, which is faster.
	DumpDirectory  string // Where to write the program before and after the passes, once for each program.
	// ZeroPadding says that no padded position of an output is read. Padding is then dropped unread, costs nothing and
	// is zeros in the outputs. By default every position is what the graph says.
	ZeroPadding bool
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
	life                    lifetime
	handle                  *native.Model
	device                  *device
	inputs, outputs         []TensorInfo // The optional inputs come last.
	required                int          // How many inputs are not optional.
	inputNames, outputNames map[string]bool
}

// LoadModel loads an ONNX file, or the network of a Hugging Face folder, onto the context's device. nil selects every
// default.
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
func (m *Model) Inputs() []TensorInfo { return convert(m.inputs[:m.required], TensorInfo.clone) }

// OptionalInputs describes the inputs that have a default in the graph, and that [Model.Run] also takes. The first run
// that gives a certain set of them takes as long as a load.
func (m *Model) OptionalInputs() []TensorInfo {
	return convert(m.inputs[m.required:], TensorInfo.clone)
}

// Outputs describes what [Model.Run] gives, in the graph's order.
func (m *Model) Outputs() []TensorInfo { return convert(m.outputs, TensorInfo.clone) }

// Run computes every output into a new tensor on s, a stream of the model's context. Each input is contiguous, and on
// that device or the CPU; a mask on the CPU saves a GPU a wait.
func (m *Model) Run(s *Stream, inputs map[string]*Tensor) (map[string]*Tensor, error) {
	return m.RunInto(s, inputs, nil)
}

// RunInto is [Model.Run], but writes the outputs that out names to its tensors.
func (m *Model) RunInto(s *Stream, inputs, out map[string]*Tensor) (map[string]*Tensor, error) {
	return m.run(s, inputs, nil, out, nil)
}

// RunContext is [Model.RunInto], but fails with [ErrCancelled] once until is done. The CPU stops at its next node; a
// GPU finishes a run that has begun.
func (m *Model) RunContext(until context.Context, s *Stream, inputs, out map[string]*Tensor) (map[string]*Tensor, error) {
	cancel, stop := watch(until)
	defer stop()
	return m.run(s, inputs, nil, out, cancel)
}

// RunPacked is [Model.Run] on packed tokens, with no padding and no mask. Each input and output that is
// [batch, length, ...] in the graph is [tokens, ...] here, and Int32 will do for Int64 ids. offsets is [batch + 1], and
// rises from 0 to the count of tokens; on the CPU it saves a GPU a wait. Optional inputs have their defaults.
func (m *Model) RunPacked(s *Stream, inputs map[string]*Tensor, offsets *Tensor) (map[string]*Tensor, error) {
	return m.RunPackedContext(context.Background(), s, inputs, offsets, nil)
}

// RunPackedContext is [Model.RunPacked], with until and out as in [Model.RunContext].
func (m *Model) RunPackedContext(
	until context.Context, s *Stream, inputs map[string]*Tensor, offsets *Tensor, out map[string]*Tensor,
) (map[string]*Tensor, error) {
	if offsets == nil {
		return nil, failure(ErrInvalidArgument, "offsets is nil; it must be [batch + 1]")
	}
	cancel, stop := watch(until)
	defer stop()
	return m.run(s, inputs, offsets, out, cancel)
}

// run is on packed tokens if there are offsets.
func (m *Model) run(
	s *Stream, inputs map[string]*Tensor, offsets *Tensor, out map[string]*Tensor, cancel *int32,
) (map[string]*Tensor, error) {
	c := s.begin()
	defer c.end()
	if c.err != nil || c.fail(m.acquire()) != nil {
		return nil, c.err
	}
	defer m.release()
	if s.device != m.device {
		c.fail(failure(ErrInvalidArgument, "the stream belongs to another context than the model"))
	}
	c.fail(requireKnown("input", inputs, m.inputNames, m.inputs))
	c.fail(requireKnown("output", out, m.outputNames, m.outputs))
	ports := m.inputs
	if len(inputs) <= m.required || offsets != nil {
		ports = ports[:m.required]
	}
	for _, port := range m.inputs[len(ports):] {
		if offsets != nil && inputs[port.Name] != nil {
			c.fail(failure(ErrInvalidArgument, "the input %q is optional; a packed run takes only its default", port.Name))
		}
	}
	// One spare element gives an empty list an address.
	sources, targets := make([]native.Tensor, len(ports)+1), make([]native.Tensor, len(m.outputs)+1)
	inputCount, outputCount := int64(len(ports)), int64(len(m.outputs))
	for i, port := range ports {
		sources[i] = c.use(inputs[port.Name])
	}
	bounds := c.use(offsets)
	c.do(func(_ *native.Context, stream uintptr) *native.Error {
		if offsets != nil {
			return native.ModelSizePackedOutputs(m.handle, &sources[0], inputCount, &bounds, &targets[0], outputCount, stream)
		}
		if outputCount == 1 {
			return native.ModelSizeOutput(m.handle, &sources[0], inputCount, 0, &targets[0], stream)
		}
		return native.ModelSizeOutputs(m.handle, &sources[0], inputCount, &targets[0], outputCount, stream)
	})
	results := make(map[string]*Tensor, len(m.outputs))
	for i, port := range m.outputs {
		sized := targets[i]
		if results[port.Name] = out[port.Name]; out[port.Name] == nil && c.err == nil {
			results[port.Name] = c.empty(DType(sized.Dtype), convert(sized.Shape[:sized.Rank], toInt))
		}
		targets[i] = c.use(results[port.Name])
	}
	if c.do(func(_ *native.Context, stream uintptr) *native.Error {
		if offsets != nil {
			return native.ModelRunPacked(m.handle, &sources[0], inputCount, &bounds, &targets[0], outputCount, cancel, stream)
		}
		if cancel == nil {
			return native.ModelRun(m.handle, &sources[0], inputCount, &targets[0], outputCount, stream)
		}
		return native.ModelRunCancellable(m.handle, &sources[0], inputCount, &targets[0], outputCount, cancel, stream)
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

// Trim gives back the working memory that is kept between runs. Runs that are under way keep theirs.
func (m *Model) Trim() error {
	if err := m.acquire(); err != nil {
		return err
	}
	defer m.release()
	return check(native.ModelTrim(m.handle))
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
		Fp8Linears:     flag(o.FP8Linears),
		AllowTf32:      flag(o.AllowTF32),
		ZeroPadding:    flag(o.ZeroPadding),
	}, &handle))
	m := &Model{handle: handle, device: ctx.device}
	if c.err == nil && o.DumpDirectory != "" {
		c.fail(check(native.ModelWriteDumps(m.handle, o.DumpDirectory)))
	}
	m.inputs = m.describe(c, native.ModelInputCount, native.ModelInputName, native.ModelDescribeInput)
	m.required = len(m.inputs)
	m.inputs = append(m.inputs,
		m.describe(c, native.ModelOptionalInputCount, native.ModelOptionalInputName, native.ModelDescribeOptionalInput)...)
	m.outputs = m.describe(c, native.ModelOutputCount, native.ModelOutputName, native.ModelDescribeOutput)
	m.inputNames, m.outputNames = namesOf(m.inputs), namesOf(m.outputs)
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

func namesOf(ports []TensorInfo) map[string]bool {
	names := make(map[string]bool, len(ports))
	for _, port := range ports {
		names[port.Name] = true
	}
	return names
}

func requireKnown(role string, given map[string]*Tensor, known map[string]bool, ports []TensorInfo) error {
	const mostNamed = 10
	for name := range given {
		if known[name] {
			continue
		}
		names := convert(ports, func(port TensorInfo) string { return port.Name })
		if more := len(names) - mostNamed; more > 0 {
			return failure(ErrInvalidArgument, "the model has no %s %q; it has %q and %d more", role, name, names[:mostNamed], more)
		}
		return failure(ErrInvalidArgument, "the model has no %s %q; it has %q", role, name, names)
	}
	return nil
}
