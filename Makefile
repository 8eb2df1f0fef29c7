# `make` builds a complete install in build/prefix. `make help` lists the other targets.

PREFIX ?= /usr/local
DESTDIR ?=
# A cargo profile: release, or quick for work on the library.
PROFILE ?= release
# The GPI-2 ABIs to build. ABIS=1.6 halves a rebuild, but Julia needs 1.5.
ABIS ?= 1.6 1.5
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

STAGE := build/prefix
OUT := build/$(PROFILE)
CARGO_OUT := $(CARGO_TARGET_DIR)/$(PROFILE)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

# Folders are listed too, so that deleting a file counts as a change.
tree = $(shell find $(wildcard $(1)) /dev/null ! -name '.*' ! -path /dev/null)
RUST_SOURCES := $(call tree,src build.rs Cargo.toml Cargo.lock)
STAGED_SOURCES := $(call tree,include julia fortran packaging docs README.md LICENSE-*)

export CC CARGO CARGO_TARGET_DIR
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean FORCE

all: build/staged ## Build everything into build/prefix

# One compilation gives the 1.6 library and the tools.
$(OUT)/1.6/rust.a: $(RUST_SOURCES)
	$(CARGO) build --profile $(PROFILE)
	@mkdir -p $(@D) $(OUT)/bin
	@for tool in $(basename $(notdir $(wildcard src/bin/*))); do \
	    cp -f "$(CARGO_OUT)/$$tool" $(OUT)/bin/ || exit; done
	@cp -f "$(CARGO_OUT)/libgaspi_rs.a" $@

# Cargo caches both ABIs but publishes them under one name, so they take turns.
$(OUT)/1.5/rust.a: $(RUST_SOURCES) | $(OUT)/1.6/rust.a
	$(CARGO) build --profile $(PROFILE) --lib --no-default-features --features abi-1-5
	@mkdir -p $(@D)
	@cp -f "$(CARGO_OUT)/libgaspi_rs.a" $@

$(OUT)/%/linked: $(OUT)/%/rust.a scripts/link.sh packaging/exports.map
	scripts/link.sh $* $< $(@D)/lib64 $(if $(filter release,$(PROFILE)),--strip-debug)
	@touch $@

# Rewritten only when it differs, so that a change of options stages again.
OPTIONS := PROFILE=$(PROFILE)\nABIS=$(ABIS)\n
build/options: FORCE
	@mkdir -p $(@D)
	@printf '$(OPTIONS)' | cmp -s - $@ || printf '$(OPTIONS)' > $@

build/staged: $(ABIS:%=$(OUT)/%/linked) $(STAGED_SOURCES) scripts/stage.sh build/options
	scripts/stage.sh $(OUT) $(STAGE) $(VERSION) $(ABIS)
	@touch $@

clean: ## Remove everything that was built
	rm -rf build dist target
