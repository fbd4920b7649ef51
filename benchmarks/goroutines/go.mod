module goroutines

go 1.19

require serrate v1.0.0

replace serrate => ../../bindings/go
