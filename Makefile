# Each target first installs the Debian packages that it lacks, from the lists in scripts/packages.

SWIFT_FLAGS ?=
# Passed on to what a target runs, as in `make run ARGS='--state-dir ./state'`.
ARGS ?=
JOBS ?= 100000
PREFIX ?= /usr/local
# A count, or a range such as 41-41.
SEEDS ?= 10000
FUZZ_SECONDS ?= 60
# Which build the end-to-end tests drive: release or debug.
BUILD ?= release
# The sets of conda-forge packages that `make test-libraries` tries. libcurl 8.16.0 has a fault of its own.
LIBRARIES ?= libcurl=8.23.0,libmicrohttpd=1.0.10 libcurl=8.16.0,libmicrohttpd=1.0.10
# A folder with the netqueued and the package of release 0.1.0, for `make bench` and `make test-upgrade`. By default they
# are built from its commit.
NETQUEUE_RELEASE_BIN ?= .build/bench-0.1.0

VENV := .build/venv
PYTHON_TOOLS := $(VENV)/installed
SWIFT_SOURCES := Package.swift Sources Tests Benchmarks/ClientLoad $(wildcard Examples/Package.swift Examples/Sources Examples/Tests)
SHELL_SCRIPTS := .ci/run $(wildcard scripts/*.sh packaging/*.sh packaging/debian/p*)
HARNESS := PYTHONPATH=Tests/EndToEnd
# SwiftPM locks its folder. With one of its own, the optimised build can run beside the unoptimised one.
BUILD_RELEASE = swift build -c release --static-swift-stdlib --scratch-path .build/optimised $(SWIFT_FLAGS)

.PHONY: build debug run test swift-test end-to-end-test examples lint format demo bench postgres-trial conformance deb install clean help
.PHONY: test-libraries chaos sizes soak fuzz sanitize fixtures
.PHONY: test-upgrade picture docs api-check rethrows-check conformance-folder
# The targets share one build folder and one package manager.
.NOTPARALLEL:

build: packages-build ## Build netqueued and netqueue in .build/release
	$(BUILD_RELEASE) --product netqueued
	$(BUILD_RELEASE) --product netqueue
	ln -sfn optimised/release .build/release

debug: packages-build ## Build them, unoptimised, in .build/debug
	swift build $(SWIFT_FLAGS)

run: build ## Start the daemon in the foreground
	exec .build/release/netqueued $(ARGS)

test: swift-test end-to-end-test ## Run every test

# With a fixed seed for hashing, a failure of the simulation can be repeated with `make soak`.
# Started all at once, the tests would starve each other of threads, and some would run out of time.
swift-test: packages-build packages-test ## Run the library's tests
	SWIFT_DETERMINISTIC_HASHING=1 SWT_EXPERIMENTAL_MAXIMUM_PARALLELIZATION_WIDTH=16 swift test $(SWIFT_FLAGS) $(ARGS)

end-to-end-test: $(if $(filter debug,$(BUILD)),debug,build) packages-test $(PYTHON_TOOLS) ## Run the tests that drive the optimised binaries, or with BUILD=debug the others
	NETQUEUE_BIN=.build/$(BUILD) $(VENV)/bin/pytest --numprocesses 4 --dist worksteal $(ARGS)

test-libraries: packages-build packages-test $(PYTHON_TOOLS) ## Test the transport and the server with newer libcurl and libmicrohttpd
	swift build --build-tests $(SWIFT_FLAGS)
	scripts/test-libraries.sh $(LIBRARIES)

test-upgrade: build packages-deb packages-python packages-upgrade $(NETQUEUE_RELEASE_BIN)/netqueued ## Upgrade the running package of 0.1.0 to this one; needs root
	scripts/test-upgrade.sh $(NETQUEUE_RELEASE_BIN)/netqueue_*.deb "$$(packaging/deb.sh)"

examples: packages-build ## Build the example app
	swift build --package-path Examples $(SWIFT_FLAGS)

lint: packages-lint $(PYTHON_TOOLS) ## Check formatting, types and scripts
	swift format lint --strict --parallel --recursive $(SWIFT_SOURCES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	shellcheck $(SHELL_SCRIPTS)

docs: packages-build packages-python ## Build the library's documentation in .build/NetQueue.doccarchive
	python3 scripts/build_docs.py

api-check: packages-build packages-test packages-python ## Check that the public Swift API is compatible with release 0.1.0
	python3 scripts/check_api.py

rethrows-check: packages-build packages-python ## Look for errors that a fault of the compiler would drop
	python3 scripts/check_rethrows.py

format: $(PYTHON_TOOLS) ## Format the sources in place
	swift format --in-place --parallel --recursive $(SWIFT_SOURCES)
	$(VENV)/bin/ruff format

demo: debug packages-python ## Show requests surviving an outage and a crash
	$(HARNESS) python3 scripts/demo.py

picture: debug packages-test $(PYTHON_TOOLS) ## Draw the README's picture of `status --watch` from the real program
	$(HARNESS) $(VENV)/bin/python scripts/draw_status.py

bench: build packages-bench $(PYTHON_TOOLS) .build/loadgen $(NETQUEUE_RELEASE_BIN)/netqueued ## Measure against other servers
	NETQUEUE_BENCH=1 $(BUILD_RELEASE) --product ClientLoad
	$(HARNESS) NETQUEUE_BIN=.build/release NETQUEUE_RELEASE_BIN='$(NETQUEUE_RELEASE_BIN)' $(VENV)/bin/python Benchmarks/run.py $(ARGS)

postgres-trial: build packages-test $(PYTHON_TOOLS) ## Put JOBS jobs through three daemons, with and without faults
	NETQUEUE_BIN=.build/release NETQUEUE_TRIAL_JOBS=$(JOBS) $(VENV)/bin/pytest -s Tests/EndToEnd/test_postgres_trial.py

chaos: build packages-test packages-python ## Kill, cut the power and fill the disk under load; needs root
	$(HARNESS) NETQUEUE_BIN=.build/release python3 Tests/Chaos/run_trials.py $(ARGS)

sizes: build packages-test packages-python .build/loadgen ## Watch memory over a 1 GiB upload and 2 million jobs
	$(HARNESS):Benchmarks NETQUEUE_BIN=.build/release python3 Tests/Chaos/run_sizes.py $(ARGS)

soak: packages-build ## Run the simulation for SEEDS seeds
	swift build --build-tests $(SWIFT_FLAGS)
	NETQUEUE_SEEDS='$(SEEDS)' SWIFT_DETERMINISTIC_HASHING=1 TMPDIR=/dev/shm \
		swift test --skip-build --filter SimulationTests $(SWIFT_FLAGS)

fuzz: packages-build ## Run libFuzzer on each parser for FUZZ_SECONDS
	NETQUEUE_FUZZER=1 swift build --scratch-path .build/fuzz --product fuzzer -Xswiftc -sanitize=fuzzer $(SWIFT_FLAGS)
	scripts/fuzz.sh .build/fuzz $(FUZZ_SECONDS) $(ARGS)

# Instrumented tests are slow enough to starve each other. The leak checker cannot follow the tagged pointers in Data.
sanitize: SANITIZED = --no-parallel --disable-xctest -debug-info-format none $(SWIFT_FLAGS) $(ARGS)
sanitize: packages-build packages-test ## Run the library's tests under the thread and address sanitizers
	mkdir -p .build
	clang -fPIC -c -o .build/mutex_ordering.o Tests/Sanitizers/mutex_ordering.c
	TSAN_OPTIONS='suppressions=$(CURDIR)/Tests/Sanitizers/thread.txt' swift test $(SANITIZED) \
		--scratch-path .build/thread --sanitize thread -Xlinker '$(CURDIR)/.build/mutex_ordering.o'
	ASAN_OPTIONS=detect_leaks=0 swift test $(SANITIZED) --scratch-path .build/address --sanitize address

fixtures: debug packages-test packages-python ## Record this version's stored formats in Tests/Fixtures
	$(HARNESS) python3 Tests/Fixtures/generate.py $(ARGS)
	NETQUEUE_RECORD_FIXTURES=1 swift test $(SWIFT_FLAGS) --filter recordFixture

conformance: conformance-folder debug packages-python ## Check against the public cases in the folder CONFORMANCE
	NETQUEUE_CONFORMANCE='$(abspath $(CONFORMANCE))' swift test $(SWIFT_FLAGS) --filter CookieCasesTests
	python3 scripts/conformance_cache.py '$(CONFORMANCE)'

conformance-folder:
	@test -d '$(CONFORMANCE)' || { echo 'Set CONFORMANCE to the folder of public cases; see docs/cache.md.' >&2; exit 1; }

deb: build packages-deb ## Build a Debian package in dist
	packaging/deb.sh

# It does not build, so that `sudo make install` needs no Swift on root's path.
install: ## Install what `make build` made, under PREFIX and DESTDIR
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' packaging/install.sh

clean: ## Remove everything that was built
	rm -rf .build Examples/.build dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' Makefile

packages-%: scripts/packages/%.txt
	@scripts/install-packages.sh $<

$(PYTHON_TOOLS): scripts/packages/pypi.txt | packages-python
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

.build/bench-0.1.0/netqueued: | packages-build
	mkdir -p $(@D)/source
	git archive --output $(@D)/source.tar c6810dca6194265251c5a9c7bea4b43f9944db71
	tar --extract --file $(@D)/source.tar --directory $(@D)/source
	$(MAKE) --directory $(@D)/source deb
	mv $(@D)/source/dist/*.deb $(@D)/source/.build/release/netqueued $(@D)
	rm -rf $(@D)/source $(@D)/source.tar

.build/loadgen: Benchmarks/loadgen.c
	mkdir -p .build
	$(CC) -O2 -o $@ $<
