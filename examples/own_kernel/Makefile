# make tune   measures tile sizes for this machine, and stores the best
# make time   builds with the stored tile sizes (or the default), and runs
N ?= 1024
TILETUNE ?= tiletune
CFLAGS ?= -O2 -Wall

# A trial passes its own header, in a scratch folder. The program is built beside it, so trials
# can run at the same time and leave your build alone.
HEADER ?= build/tiletune.h
PROGRAM = $(dir $(HEADER))transpose

$(PROGRAM): transpose.c $(HEADER)
	$(CC) $(CFLAGS) -I$(dir $(HEADER)) transpose.c -o $@

# tiletune rewrites the header only if it changed, so nothing is rebuilt without need.
build/tiletune.h: FORCE
	@mkdir -p build
	$(TILETUNE) build kernel.toml n=$(N) --device cpu --emit header -o $@

time: $(PROGRAM)
	$(PROGRAM)

tune:
	$(TILETUNE) tune kernel.toml n=$(N) --device cpu --trials 20

clean:
	rm -rf build

.PHONY: time tune clean FORCE
