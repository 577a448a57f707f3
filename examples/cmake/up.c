#include <stdio.h>

#include "up.h"

/* Your kernel's launch goes here. */
void launch_up(void) {
    printf("up: %d x %d x %d on %d cores\n", UP_M0, UP_K0, UP_N0, UP_BLOCKDIM);
}
