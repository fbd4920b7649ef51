.PHONY: abi-baseline

# Records the ABI of the headers and the library as the baseline that the tests compare against.
abi-baseline: configure
	cmake --build --preset dev --target abi_baseline
