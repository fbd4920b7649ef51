module serrate

go 1.19
