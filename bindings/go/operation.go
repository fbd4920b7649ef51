package serrate

import (
	"reflect"

	"serrate/internal/native"
)

// operation is a call whose inputs and options are set, and which still needs its outputs.
type operation[Args any] struct {
	*call
	entries  native.Operation[Args]
	args     *Args
	openSize *int
	dtype    DType
}

func prepare[Args any](c *call, entries native.Operation[Args], args *Args) *operation[Args] {
	return &operation[Args]{call: c, entries: entries, args: args}
}

// sized gives the size of a new output that the arguments leave open.
func (p *operation[Args]) sized(size int) *operation[Args] {
	p.openSize = &size
	return p
}

// typed gives a new "out" a type, if it is set, in place of the library's choice.
func (p *operation[Args]) typed(dtype DType) *operation[Args] {
	p.dtype = dtype
	return p
}

// output sets the field of this C name to the caller's tensor, or else to a new one as the library describes it. That is
// nil if it goes with an absent input.
func (p *operation[Args]) output(name string, field *native.Tensor, given *Tensor) *Tensor {
	if given == nil && p.err == nil {
		given = p.newOutput(name)
	}
	*field = p.use(given)
	return given
}

func (p *operation[Args]) newOutput(name string) *Tensor {
	size := native.SERRATE_NO_SIZE
	if p.openSize != nil {
		if size = *p.openSize; size < 0 {
			p.fail(failure(ErrInvalidArgument, "a size of the result is %d; sizes must not be negative", size))
		}
	}
	var described Tensor
	if p.fail(check(p.entries.Describe(p.args, name, int64(size), &described.raw))) != nil || described.DType() == noDType {
		return nil
	}
	if p.dtype != noDType && name == "out" {
		return p.empty(p.dtype, described.Shape())
	}
	return p.empty(described.DType(), described.Shape())
}

// run sizes a workspace and enqueues the operation.
func (p *operation[Args]) run() error {
	var bytes int64
	if p.err != nil || p.fail(check(p.entries.WorkspaceSize(p.stream.device.handle, p.args, &bytes))) != nil {
		return p.err
	}
	s := p.stream
	workspace, err := s.takeWorkspace(bytes)
	if err != nil {
		return p.fail(err)
	}
	defer s.workspaces.giveBack(workspace)
	return p.fail(check(p.entries.Run(s.device.handle, p.args, pointerTo(workspace.address), workspace.bytes, s.handle)))
}

// result runs an operation that has this one output.
func (p *operation[Args]) result(name string, field *native.Tensor, given *Tensor) (*Tensor, error) {
	out := p.output(name, field, given)
	return result(out, p.run())
}

// converter returns a function that makes one arguments struct from the fields of the same names in another.
func converter[To, From any]() func(*From) *To {
	var shared [][2]int
	for _, source := range reflect.VisibleFields(reflect.TypeOf(new(From)).Elem()) {
		if target, found := reflect.TypeOf(new(To)).Elem().FieldByName(source.Name); found {
			shared = append(shared, [2]int{target.Index[0], source.Index[0]})
		}
	}
	return func(from *From) *To {
		to := new(To)
		target, source := reflect.ValueOf(to).Elem(), reflect.ValueOf(from).Elem()
		for _, pair := range shared {
			target.Field(pair[0]).Set(source.Field(pair[1]))
		}
		return to
	}
}
