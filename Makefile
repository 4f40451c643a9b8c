# Short commands over the presets in CMakePresets.json. Each installs what it lacks.
# docs/building.md describes the targets and variables.

export JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
export VENV ?= .venv
PREFIX ?= /usr/local
ARM_CPUS ?= cortex-a53 cortex-a72 cortex-a76 neoverse-n1 neoverse-v1 max
ZIG_TARGETS ?= aarch64-macos x86_64-macos
FUZZ_SECONDS ?= 900
MAKEFLAGS += --no-print-directory

PYTHON = $(abspath $(VENV))/bin/python
CONFIGURE = cmake --log-level=WARNING $(CMAKE_ARGS) --preset
BUILD = MAKEFLAGS=-s CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) cmake --build
ALL_CTEST = ctest --parallel $(JOBS) --output-on-failure --no-tests=error
CTEST = $(ALL_CTEST) --label-exclude gpu --test-dir
WINE = WINEPREFIX=$(abspath build-windows/wine) WINEPATH=$(abspath build-windows/sysroot/bin) \
  WINEDEBUG=-all LC_ALL=C.UTF-8
PYTEST = PYTHONPATH=build/python $(PYTHON) -m pytest -q -n $(JOBS)

.PHONY: all install deb demo test test-sanitize test-simde test-arm test-arm64 test-arm32 lint
.PHONY: test-gpu test-drivers test-oclgrind test-threads fuzz bench bench-arm clean
.PHONY: deb-arm64 deb-armhf configure-test configure-arm configure-arm32
.PHONY: wheel configure-windows test-windows cross-zig
.NOTPARALLEL:

all:
	@scripts/setup build
	$(CONFIGURE) default
	$(BUILD) build --target ulna_products

install: all
	cmake --install build --prefix "$(PREFIX)"

deb:
	@scripts/setup build deb
	$(CONFIGURE) default -DULNA_PYTHON=ON
	$(BUILD) build --target ulna_products
	cpack --config build/CPackConfig.cmake -B build

wheel:
	@scripts/setup build wheel
	rm -rf dist
	$(PYTHON) -m build
	PATH="$(dir $(PYTHON)):$$PATH" $(PYTHON) -m auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl
	$(PYTHON) -m abi3audit --strict dist/*.whl

configure-arm configure-arm32 configure-windows: configure-%:
	@scripts/setup build $*
	$(CONFIGURE) $*

deb-arm64: configure-arm
	$(BUILD) build-arm --target ulna_products
	cpack --config build-arm/CPackConfig.cmake -B build-arm

deb-armhf: configure-arm32
	$(BUILD) build-arm32 --target ulna_products
	cpack --config build-arm32/CPackConfig.cmake -B build-arm32

demo: all
	build/ulna run examples/shapes.tflite examples/star.png

configure-test:
	@scripts/setup build cmocka deb opencl simde test
	$(CONFIGURE) test -DPython_EXECUTABLE="$(PYTHON)"

test: configure-test
	$(BUILD) build
	$(CTEST) build
	$(PYTEST)

test-sanitize: configure-test
	$(BUILD) build --target ulna_python
	$(CONFIGURE) sanitize
	$(BUILD) build-sanitize
	$(CTEST) build-sanitize
	ULNA_CLI=build-sanitize/ulna $(PYTEST) $(wildcard tests/python/test_cli*.py) \
	  tests/python/test_fuzz.py tests/python/test_quantize.py

test-gpu: configure-test
	@scripts/setup device
	$(BUILD) build
	$(ALL_CTEST) --label-regex gpu --test-dir build
	ULNA_TEST_GPU=GpuAcc.cache=$(abspath build/tests/gpu/cache) $(PYTEST) -k "test_gpu or GpuAcc" \
	  $(patsubst %,tests/python/test_%.py,decoders gpu hostile_values kept_state precision unread_values)

test-drivers: configure-test
	@scripts/setup device
	$(BUILD) build
	scripts/test-drivers

# Small groups and little local memory also show that kernels keep to a device's limits.
# Oclgrind 21.10 cannot run what LLVM leaves where it inlines a function that returns a struct.
# It cannot build two programs at once. It also calls its own API, which the tests that
# stand in for the driver would count.
test-oclgrind: configure-test
	@scripts/setup oclgrind
	$(BUILD) build
	ULNA_TEST_SCALE=$${ULNA_TEST_SCALE:-0.05} ULNA_TEST_MOST_ELEMENTS=10000 \
	  ULNA_TEST_GPU="GpuAcc.library= GpuAcc.threads=1 $$ULNA_TEST_GPU" \
	  oclgrind --data-races --uniform-writes --max-wgsize 32 --local-mem-size 16384 \
	  --build-options -Dalways_inline=noinline \
	  $(ALL_CTEST) --label-regex gpu --exclude-regex 'driver|buffers' --test-dir build --timeout 0

test-threads:
	@scripts/setup build cmocka
	$(CONFIGURE) threads
	$(BUILD) build-threads --target test_concurrency
	ULNA_TEST_SCALE=0.1 $(CTEST) build-threads -R test_concurrency

fuzz: configure-test
	@scripts/setup fuzz
	$(BUILD) build
	PYTHONPATH=build/python:tests/python:. $(PYTHON) -m pytest -q -n $(JOBS) \
	  -p fuzz_seeds --seeds=build-fuzz/corpus
	$(CONFIGURE) fuzz
	$(BUILD) build-fuzz --target fuzzers
	mkdir -p build-fuzz/corpus/ulna
	cd build-fuzz && find corpus -type f -exec tests/fuzz/compile_seeds corpus/ulna {} +
	cd build-fuzz && ls corpus | xargs -P $(JOBS) -I @ sh -c 'tests/fuzz/fuzz_@ corpus/@ -timeout=60 \
	  -max_total_time=$(FUZZ_SECONDS) 2>@.log; status=$$?; echo @:; tail -n $$((status ? 60 : 1)) @.log; exit $$status'

test-simde: configure-test
	$(CONFIGURE) test -DULNA_SIMDE=ON
	$(BUILD) build --target simde_tests
	$(CTEST) build -R ^simde_

test-arm: test-arm64 test-arm32

# qemu 10.2 aborts when the child of a threaded process starts a thread, so the concurrency tests run
# on the system's.
test-arm64: configure-test configure-arm
	$(BUILD) build --target ulna ulna_python
	$(BUILD) build-arm --target all arm_guest
	QEMU_CPU=max $(CTEST) build-arm -R test_concurrency
	qemu=$$(scripts/newer-qemu) && export PATH="$$qemu:$$PATH" && for cpu in $(ARM_CPUS); do \
	  echo "As $$cpu:"; QEMU_CPU=$$cpu $(CTEST) build-arm -E test_concurrency || exit; done
	ULNA_ARM_CPUS="$(ARM_CPUS)" $(PYTEST) tests/python/test_arm.py

test-arm32: configure-test configure-arm32
	$(BUILD) build --target ulna_python
	$(BUILD) build-arm32 --target all arm_guest
	QEMU_CPU=cortex-a7 $(CTEST) build-arm32
	ULNA_ARM_CPUS=cortex-a7 $(PYTEST) tests/python/test_arm.py -k 'not arm_form'

test-windows: configure-test configure-windows
	$(BUILD) build --target ulna_python
	$(BUILD) build-windows --target all arm_guest
	$(WINE) wineboot --init 2>/dev/null
	$(WINE) $(CTEST) build-windows
	$(WINE) $(PYTEST) tests/python/test_windows.py

# The libraries alone, since zig brings only the system's own libraries.
cross-zig:
	@scripts/setup build zig
	for target in $(ZIG_TARGETS); do \
	  mkdir -p build-zig/sysroot/include && ln -sfn /usr/include/CL build-zig/sysroot/include/CL && \
	  $(CONFIGURE) zig -B build-zig/$$target -DULNA_ZIG_TARGET=$$target -DULNA_ZIG_PYTHON="$(PYTHON)" && \
	  $(BUILD) build-zig/$$target || exit; done

lint: configure-test configure-arm configure-arm32 configure-windows
	@scripts/setup lint zig
	scripts/lint

bench:
	@scripts/setup build cmocka bench
	$(CONFIGURE) test -DPython_EXECUTABLE="$(PYTHON)"
	$(BUILD) build --target ulna_python ulna_products ulna_peaks
	PYTHONPATH=build/python $(PYTHON) -m bench $(BENCH_ARGS)

bench-arm:
	@scripts/setup build bench arm $(if $(filter aarch64,$(shell uname -m)),,arm32 mca)
	$(PYTHON) -m bench.arm $(BENCH_ARGS)

clean:
	rm -rf build build-sanitize build-threads build-fuzz build-arm build-arm32 build-windows build-zig
