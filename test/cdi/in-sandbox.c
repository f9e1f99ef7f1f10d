// Prints what the library makes of the kernel under it.
#include "abi/sandbox.h"

#include <stdio.h>

int main(void) {
    return puts(vw_runs_in_sandbox() ? "gVisor" : "Linux") < 0;
}
