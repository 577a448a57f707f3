#include <stdio.h>

#include "down.h"

/* Your kernel's launch goes here. */
void launch_down(void) {
    printf("down: %d x %d x %d on %d cores\n", DOWN_M0, DOWN_K0, DOWN_N0, DOWN_BLOCKDIM);
}
