# make tune   measures tile sizes for this machine, and stores the best
# make time   builds with the stored tile sizes (or the default), and runs
N ?= 1024
TILETUNE ?= tiletune
CFLAGS ?= -O2 -Wall

build/transpose: transpose.c build/tiletune.h
	$(CC) $(CFLAGS) -Ibuild transpose.c -o $@

# tiletune rewrites the header only if it changed, so nothing is rebuilt without need.
build/tiletune.h: FORCE
	$(TILETUNE) build kernel.toml n=$(N) --device cpu --emit header -o $@

time: build/transpose
	build/transpose $(N)

tune:
	$(TILETUNE) tune kernel.toml n=$(N) --device cpu --trials 20 --build-jobs 4

clean:
	rm -rf build

.PHONY: time tune clean FORCE
