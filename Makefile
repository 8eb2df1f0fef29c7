# `make` builds a complete install in build/prefix. `make help` lists the other targets.

PREFIX ?= /usr/local## Where `install` puts it
DESTDIR ?=## A folder that stands for / in `install` and `uninstall`
PROFILE ?= release## The cargo profile: release, or quick for work on the library
ABIS ?= 1.6 1.5## The GPI-2 ABIs to build; 1.6 alone halves a rebuild, but Julia needs 1.5
ONLY ?=## Limits `test` to the integration tests whose names contain one of these words, and `fuzz` to these targets
SECONDS ?= 30## How long `fuzz` runs each parser
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

# The last build's compiler comes first, so that `sudo make install` installs what `make` built.
ifeq ($(origin FC),default)
FC := $(or $(wildcard $(shell cat build/fortran-compiler 2>/dev/null)),$(shell command -v gfortran))
endif
FC ?=## Compiles the Fortran modules; if empty, only their sources are installed

STAGE := build/prefix
OUT := build/$(PROFILE)
CARGO_OUT := $(CARGO_TARGET_DIR)/$(PROFILE)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PACKAGE := gaspi-rs-$(VERSION)-linux-$(shell uname -m)

# Folders are listed too, so that deleting a file counts as a change.
tree = $(shell find $(wildcard $(1)) /dev/null ! -name '.*' ! -path /dev/null)
RUST_SOURCES := $(call tree,src build.rs Cargo.toml Cargo.lock)
STAGED_SOURCES := $(call tree,include julia fortran examples packaging docs README.md LICENSE-*)

# Writes a text to the target only if it differs, so that a changed option counts as a change.
record = mkdir -p $(@D) && { echo '$(1)' | cmp -s - $@ || echo '$(1)' > $@; }

# Paths reach the scripts through the environment, where no character is special.
export CARGO CARGO_TARGET_DIR PREFIX DESTDIR
.DELETE_ON_ERROR:
.PHONY: all demo test lint fuzz bench bench-python install uninstall dist clean help FORCE

all: build/staged ## Build everything into build/prefix

demo: build/heat ## Build, then solve a heat equation on 4 ranks
	$(STAGE)/bin/gaspi_run -n 4 $<

test: ## Install what the tests need, then run the lints and all tests
	@scripts/test.sh $(ONLY)

lint: ## Check formatting, clippy, shell scripts and the generated headers
	@scripts/lint.sh

fuzz: ## Run the parsers under libFuzzer
	@fuzz/run.sh '$(SECONDS)' $(ONLY)

bench: all ## Measure gaspi-rs beside MPI and OpenSHMEM; ARGS go to the driver
	-@scripts/test-deps.sh bench
	$(CARGO) run --quiet --manifest-path bench/Cargo.toml --example gaspi_bench -- $(ARGS)

bench-python: ## Measure the Python package beside mpi4py
	-@scripts/test-deps.sh bench
	@bench/python.sh

install: all ## Install under PREFIX
	@scripts/install.sh "$(STAGE)"

uninstall: ## Remove what `install` put under PREFIX
	@scripts/install.sh --uninstall

DIST := dist
dist: all ## Pack a relocatable tarball, which needs no Rust, into dist/
	@mkdir -p "$(DIST)"
	tar --create --gzip --file "$(DIST)/$(PACKAGE).tar.gz" --directory "$(STAGE)" --sort=name \
	    --owner=0 --group=0 --numeric-owner --transform 's,^\.,$(PACKAGE),S' .

clean: ## Remove everything that was built
	rm -rf build dist target

help: ## Print this list
	@echo Targets:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' Makefile
	@echo Variables:
	@awk -F ' \\?= *|## ' '/^[A-Z]+ \?=.*## / \
	    { printf "  %-12s %s%s\n", $$1, $$3, $$2 ? " [" $$2 "]" : "" }' Makefile

# One compilation gives the 1.6 library and the tools.
$(OUT)/1.6/rust.a: $(RUST_SOURCES)
	@command -v $(CARGO) >/dev/null || { echo "make: $(CARGO) is not on the PATH. Install Rust" \
	    "(https://rustup.rs), and run make as yourself before sudo make install." >&2; exit 1; }
	$(CARGO) build --profile $(PROFILE)
	@rm -rf $(OUT)/bin && mkdir -p $(@D) $(OUT)/bin
	@for tool in $(basename $(notdir $(wildcard src/bin/*))); do \
	    cp "$(CARGO_OUT)/$$tool" $(OUT)/bin/ || exit; done
	@cp -f "$(CARGO_OUT)/libgaspi_rs.a" $@

# Cargo caches both ABIs but publishes them under one name, so they take turns. Only the archive is
# built, which leaves cargo's libgaspi_rs.so that of 1.6.
$(OUT)/1.5/rust.a: $(RUST_SOURCES) | $(OUT)/1.6/rust.a
	$(CARGO) rustc --profile $(PROFILE) --lib --crate-type staticlib --no-default-features --features abi-1-5
	@mkdir -p $(@D)
	@cp -f "$(CARGO_OUT)/libgaspi_rs.a" $@

$(OUT)/%/linked: $(OUT)/%/rust.a scripts/link.sh packaging/exports.map
	scripts/link.sh $* $< $(@D)/lib64 $(if $(filter release,$(PROFILE)),--strip-debug)
	@touch $@

build/options: FORCE
	@$(call record,$(PROFILE) $(ABIS))

build/fortran-compiler: FORCE
	@$(call record,$(if $(FC),$(or $(shell command -v '$(FC)'),$(FC))))

build/staged: $(ABIS:%=$(OUT)/%/linked) $(STAGED_SOURCES) scripts/stage.sh build/options \
    build/fortran-compiler
	FC='$(FC)' scripts/stage.sh $(OUT) $(STAGE) $(VERSION) $(ABIS)
	@touch $@

build/heat: examples/heat.c build/staged
	$(CC) -O2 -Wall -Wextra -I$(STAGE)/include $< -L$(STAGE)/lib64 -lgaspi_rs -lm -o $@
